"""Digests, receipts, the audit log and webhooks, checked by libraries that share no code with the node."""

import base64
import hashlib
import hmac
import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import jwt
import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from standardwebhooks import Webhook, WebhookVerificationError

ARGUMENTS = [
    {},
    {"b": [1.0, 1e21, 1e-7, -0.0, 0.1 + 0.2, 2**53 - 1], "a": {"z": None, "y": True}},
    # Sorted by UTF-16 units, the emoji comes before the ligature.
    {"\ufb01": 1, "\U0001f600": 2, "": 3, "\r": 4},
    ['\u0000\u001f\u007f\u2028 "\\/', "e\u0301", "\u00e9"],
    "text",
]


class Admin:
    def __init__(self, node, http):
        self.key = hashlib.sha256(node.secret.encode()).digest()
        self.http = http

    def get(self, path, **query):
        return self.http.get(f"/api/v1{path}", params=query).raise_for_status()

    def post(self, path, body, **headers):
        return self.http.post(f"/api/v1{path}", json=body, headers=headers).raise_for_status().json()

    def signed(self, method, path, body):
        path, now = f"/api/v1{path}", str(int(time.time()))
        mac = hmac.new(self.key, f"{now}.{method}.{path}.{body}".encode(), "sha256").hexdigest()
        headers = {"X-AI-Memory-Timestamp": now, "X-AI-Memory-Signature": f"sha256={mac}"}
        return self.http.request(method, path, content=body, headers=headers).raise_for_status().json()


@pytest.fixture
def admin(start_node):
    node = start_node('allow_networks = ["127.0.0.1/32"]\n')
    headers = {"X-API-Key": node.api_key}
    with httpx.Client(base_url=node.url, headers=headers, timeout=90, trust_env=False) as http:
        yield Admin(node, http)


@pytest.fixture
def receiver():
    """The URL of a receiver on loopback, and the queue of what it is sent."""
    posts = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/", posts
        server.shutdown()


def test_a_tool_server_checks_a_receipt_with_pyjwt_and_its_digest_with_rfc8785(admin):
    admin.signed("PUT", "/policy", '[default]\neffect = "allow"')
    keys = jwt.PyJWKSet.from_dict(admin.get("/tenants/default/jwks.json").json())
    for number, arguments in enumerate(ARGUMENTS):
        call = {"action": "pay.r\u00e9fund", "arguments": arguments, "namespace": "prod/billing"}
        request = admin.post("/approvals", {**call, "attempt": "first"}, **{"Idempotency-Key": str(number)})
        receipt = request["receipt"]
        key = keys[jwt.get_unverified_header(receipt)["kid"]]
        claims = jwt.decode(receipt, key, algorithms=["EdDSA"], audience="execute", issuer="default")

        signed = {**call, "agent_id": claims["sub"], "salt": claims["salt"], "tenant": claims["iss"]}
        assert hashlib.sha256(rfc8785.dumps(signed)).hexdigest() == claims["digest"] == request["digest"]
        assert claims["jti"] == request["id"]
        with pytest.raises(jwt.InvalidAudienceError):
            jwt.decode(receipt, key, algorithms=["EdDSA"], audience="simulate")


def test_standardwebhooks_accepts_each_delivery_and_no_altered_one(admin, receiver):
    url, posts = receiver
    webhook = Webhook(admin.signed("PUT", "/webhooks/ops", json.dumps({"url": url}))["secret"])
    assert admin.post("/webhooks/ops/test", {})["delivered"]
    request = admin.post("/approvals", {"action": "deploy"})
    admin.post(f"/approvals/{request['id']}/cancel", {})
    for event in ["WEBHOOK_TEST", "APPROVAL_REQUEST_CREATED", "APPROVAL_CANCELLED"]:
        body, headers = posts.get(timeout=90)
        assert webhook.verify(body, headers)["type"] == event
        with pytest.raises(WebhookVerificationError):
            webhook.verify(body + b" ", headers)


def test_the_manual_is_enough_to_tie_an_export_to_its_checkpoint(admin):
    for number in range(40):
        admin.post("/approvals", {"action": f"d\u00e9ploy-{number}"})
    key = base64.urlsafe_b64decode(admin.get("/identity").json()["public_key"] + "=")
    text, signature = admin.get("/audit/checkpoint").text.split("\n\n")
    signature = base64.b64decode(signature.split()[-1])[4:]
    Ed25519PublicKey.from_public_bytes(key).verify(signature, f"{text}\n".encode())
    origin, size, root = text.split("\n")
    assert origin == f"countersign/default/{hashlib.sha256(key).hexdigest()[:16]}"

    stack = [base64.b64decode(root)]
    for entry in admin.get("/audit", size=size).json()["entries"]:
        leaf, proof = base64.b64decode(entry.pop("leaf")), [base64.b64decode(it) for it in entry.pop("proof")]
        subtree = hashlib.sha256(b"\0" + leaf).digest()
        for sibling in proof:
            subtree = hashlib.sha256(b"\1" + subtree + sibling).digest()
        assert subtree == stack.pop()
        assert entry == json.loads(leaf)
        stack.extend(reversed(proof))
    assert not stack
