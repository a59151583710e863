"""Checks digests, receipts, the audit log and webhooks with libraries that share no code with the node."""

import base64
import hashlib
import json
import queue
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from standardwebhooks import Webhook, WebhookVerificationError

from helpers import AdminClient

ARGUMENT_SAMPLES = [
    {},
    {"b": [1.0, 1e21, 1e-7, -0.0, 0.1 + 0.2, 2**53 - 1], "a": {"z": None, "y": True}},
    # Keys are sorted by UTF-16 code units, which puts the emoji before the ligature.
    {"\ufb01": 1, "\U0001f600": 2, "": 3, "\r": 4},
    ['\u0000\u001f\u007f\u2028 "\\/', "e\u0301", "\u00e9"],
    "text",
]


@pytest.fixture
def admin(start_node):
    admin = AdminClient(start_node('allow_networks = ["127.0.0.1/32"]\n'))
    with admin.http:
        yield admin


@dataclass
class WebhookReceiver:
    url: str
    # The body and headers of each POST.
    deliveries: queue.Queue


@pytest.fixture
def receiver():
    deliveries = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            deliveries.put((body, dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield WebhookReceiver(f"http://127.0.0.1:{server.server_port}/", deliveries)
        server.shutdown()


def test_a_tool_server_checks_a_receipt_with_pyjwt_and_its_digest_with_rfc8785(admin):
    admin.send_signed("PUT", "/policy", '[default]\neffect = "allow"')
    keys = jwt.PyJWKSet.from_dict(admin.get("/tenants/default/jwks.json"))

    for index, arguments in enumerate(ARGUMENT_SAMPLES):
        call = {"action": "pay.r\u00e9fund", "arguments": arguments, "namespace": "prod/billing"}
        request = admin.post("/approvals", {**call, "attempt": "first"}, {"Idempotency-Key": str(index)})
        receipt = request["receipt"]
        key = keys[jwt.get_unverified_header(receipt)["kid"]]
        claims = jwt.decode(receipt, key, algorithms=["EdDSA"], audience="execute", issuer="default")

        digest_fields = {**call, "agent_id": claims["sub"], "salt": claims["salt"], "tenant": claims["iss"]}
        assert (
            hashlib.sha256(rfc8785.dumps(digest_fields)).hexdigest() == claims["digest"] == request["digest"]
        )
        assert claims["jti"] == request["id"]
        with pytest.raises(jwt.InvalidAudienceError):
            jwt.decode(receipt, key, algorithms=["EdDSA"], audience="simulate")


def test_standardwebhooks_accepts_each_delivery_and_no_altered_one(admin, receiver):
    webhook = Webhook(admin.send_signed("PUT", "/webhooks/ops", {"url": receiver.url})["secret"])
    assert admin.post("/webhooks/ops/test", {})["delivered"]
    request = admin.post("/approvals", {"action": "deploy"})
    admin.post(f"/approvals/{request['id']}/cancel", {})

    for event in ["WEBHOOK_TEST", "APPROVAL_REQUEST_CREATED", "APPROVAL_CANCELLED"]:
        body, headers = receiver.deliveries.get(timeout=90)
        assert webhook.verify(body, headers)["type"] == event
        with pytest.raises(WebhookVerificationError):
            webhook.verify(body + b" ", headers)


def test_the_manuals_algorithm_verifies_an_export_against_its_checkpoint(admin):
    for index in range(40):
        admin.post("/approvals", {"action": f"d\u00e9ploy-{index}"})
    public_key = base64.urlsafe_b64decode(admin.get("/identity")["public_key"] + "=")

    # A checkpoint is a signed note. The first four bytes of its signature identify the key.
    text, signature_line = admin.http.get("/audit/checkpoint").raise_for_status().text.split("\n\n")
    signature = base64.b64decode(signature_line.split()[-1])[4:]
    Ed25519PublicKey.from_public_bytes(public_key).verify(signature, f"{text}\n".encode())
    origin, size, root = text.split("\n")
    assert origin == f"countersign/default/{hashlib.sha256(public_key).hexdigest()[:16]}"

    # Each entry is the leftmost leaf of the next unverified subtree. Its proof lists its siblings within that
    # subtree, which the later entries must then account for.
    unverified_subtrees = [base64.b64decode(root)]
    for entry in admin.get(f"/audit?size={size}")["entries"]:
        leaf = base64.b64decode(entry.pop("leaf"))
        siblings = [base64.b64decode(sibling) for sibling in entry.pop("proof")]
        assert entry == json.loads(leaf)

        subtree = hashlib.sha256(b"\0" + leaf).digest()
        for sibling in siblings:
            subtree = hashlib.sha256(b"\1" + subtree + sibling).digest()
        assert subtree == unverified_subtrees.pop()
        unverified_subtrees.extend(reversed(siblings))
    assert not unverified_subtrees
