"""schemathesis holds a real node's replies to its OpenAPI document.

The node may reach no private address and has no QUIC port. Besides, every address in a body is replaced
with that of a socket which the test holds, so nothing that is generated can name another host.
"""

import base64
import copy
import hashlib
import itertools
import json
import re
import select
import socket
from contextlib import suppress

import hypothesis
import jsonschema
import pytest
import requests
import schemathesis
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis.configuration import set_hypothesis_home_dir
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from helpers import TIMEOUT, Owner, Signer

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES = 10
CALL = {"action": "deploy", "arguments": {"amount": 1}}
POLICY = '[[rule]]\nname = "deploys"\naction = "deploy"\neffect = "ask"\nremember = "forever"\n'
# A stream never ends, only a node with a QUIC port can have others, and a sign-in needs a provider.
NOT_CALLED = {"streamApprovals", "putNode", "deleteNode", "getSsoProvider", "enrolBySso"}


def closed(document):
    """The document with no room for a field that it does not name, which clients must allow for."""
    schemas = document["components"]["schemas"]

    def close(value):
        if isinstance(value, list):
            return [close(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "allOf" in value:
            one, other = (schemas[part["$ref"].split("/")[-1]] for part in value["allOf"])
            value = {**one, "properties": one["properties"] | other["properties"]}
            value["required"] = one["required"] + other["required"]
        if value.get("type") == "object" and "properties" in value:
            value = {"additionalProperties": False, **value}
        return {name: close(member) for name, member in value.items()}

    return close(document)


def public_key(name):
    key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(name.encode()).digest()).public_key()
    return base64.urlsafe_b64encode(key.public_bytes_raw()).decode().rstrip("=")


class Api:
    """Sends cases as one credential, checks each reply, and keeps the statuses that each operation gave."""

    def __init__(self, node, address):
        self.node, self.address, self.statuses = node, address, {}
        self.api_key, self.signer = node.api_key, Signer(node.secret)
        self.session = requests.Session()
        self.session.trust_env = False
        document = self.session.get(f"{node.url}/api/v1/openapi.json", timeout=TIMEOUT).json()
        self.schema = schemathesis.openapi.from_dict(closed(document))
        self.schema.validate()
        self.schema.config.generation.update(with_security_parameters=False)
        operations = [result.ok() for result in self.schema.get_all_operations()]
        self.operations = {it.definition.raw["operationId"]: it for it in operations}

    def acting_as(self, credential):
        other = copy.copy(self)
        other.api_key, other.signer = credential["api_key"], Signer(credential["secret"])
        return other

    def hook(self, request):
        """Sees each request last, as it will be sent."""
        body = request.body.encode() if isinstance(request.body, str) else request.body or b""
        own = dict.fromkeys(["url", "issuer", "endpoint"], f"http://{self.address}/")
        own |= {"address": self.address, "addresses": [self.address]}
        with suppress(ValueError):
            if isinstance(fields := json.loads(body), dict) and own.keys() & fields.keys():
                body = json.dumps({name: own.get(name, value) for name, value in fields.items()}).encode()
        request.body = body or None
        request.headers["Content-Length"] = str(len(body))
        decision = re.fullmatch("/api/v1/approvals/([^/]+)", request.path_url)
        target = requests.utils.unquote(decision[1]) if decision else request.path_url
        request.headers.update(
            self.signer.headers(request.method, target, body), **{"X-API-Key": self.api_key}
        )
        return request

    def send(self, case):
        options = {"session": self.session, "auth": self.hook, "allow_redirects": False, "timeout": TIMEOUT}
        response = case.call(base_url=self.node.url, **options)
        case.validate_response(response, checks=CHECKS)
        self.statuses.setdefault(case.operation.definition.raw["operationId"], set()).add(
            response.status_code
        )
        return response

    def __call__(self, operation, status, body=None, query=None, headers=None, **path):
        media_type = "text/plain" if isinstance(body, str) else "application/json"
        given = {} if body is None else {"body": body, "media_type": media_type}
        case = self.operations[operation].Case(path_parameters=path, query=query, headers=headers, **given)
        response = self.send(case)
        assert response.status_code == status, response.text
        return response.json() if response.text.startswith("{") else response.text


@pytest.fixture
def api(node, tmp_path):
    set_hypothesis_home_dir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(tcp.getsockname())
        yield Api(node, f"127.0.0.1:{tcp.getsockname()[1]}")
        assert select.select([tcp, udp], [], [], 0)[0] == [], "the node called out"


def principal(api, name, role):
    api("putPrincipal", 201, {"roles": [role]}, name=name)
    return api.acting_as(api("issueCredential", 201, {"signing": "hmac"}, name=name))


def grant_for(name):
    return {"rule": "deploys", "principal": name, "expires_at": "2999-01-01T00:00:00Z", "max_calls": 1}


def peer():
    return {
        "addresses": [],
        "tenant": "a",
        "public_key": public_key("peer"),
        "roles": [],
        "namespaces": ["*"],
    }


def sso():
    return {"issuer": "", "client_id": "gate", "mappings": [{"group": "staff", "roles": ["approver"]}]}


def push_subscription():
    key = ec.derive_private_key(7, ec.SECP256R1()).public_key()
    point = key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    return {"endpoint": "", "keys": {"p256dh": base64.urlsafe_b64encode(point).decode(), "auth": "A" * 22}}


def test_a_call_that_succeeds_gets_the_documented_reply(api):
    bot = principal(api, "billing-bot", "agent")
    api("putPolicy", 200, POLICY)
    api("testPolicy", 200, CALL)
    api("putWebhook", 201, {"url": ""}, name="ops")
    api("putWebhook", 200, {"url": "", "format": "slack"}, name="ops")
    assert api("testWebhook", 200, name="ops")["error"] == "address_refused"
    api("putPeer", 201, {**peer(), "roles": ["approver"]}, name="partner")

    first, _ = (bot("submit", it, CALL, headers={"Idempotency-Key": "k"})["id"] for it in (201, 200))
    second, third = (bot("submit", 201, {"action": "other"})["id"] for _ in range(2))
    api("decide", 200, {"decision": "approve", "remember": "forever", "valid_for": 600}, id=first)
    api("decide", 409, {"decision": "approve"}, id=first)
    body = '{"decision": "deny"}'
    timestamp, signature = api.signer.headers("POST", second, body.encode()).values()
    entry = {"id": second, "timestamp": int(timestamp), "signature": signature, "body": body}
    assert api("decideBatch", 200, {"decisions": [entry, entry]})["summary"]["denied"] == 1
    bot("consume", 200, {**CALL, "attempt": "a"}, id=first)
    bot("reportOutcome", 200, {"attempt": "a", "state": "failed", "detail": "down"}, id=first)
    assert bot("submit", 201, {**CALL, "attempt": "b"}, headers={"Idempotency-Key": "l"})["receipt"]
    api("getApproval", 200, id=first)
    deliveries = api("listDeliveries", 200)["deliveries"]
    api("retryDelivery", 200, id=next(delivery["id"] for delivery in deliveries if delivery["can_retry"]))

    code = api("invite", 201, {"lifetime": 60}, name="admin")["code"]
    device = api("redeemInvite", 201, {"code": code, "public_key": public_key("device")})["id"]
    grant = api("createGrant", 201, grant_for("billing-bot"))["id"]
    api("getGrant", 200, id=grant)
    api("putTenant", 201, {"retain": 604800}, name="acme")
    api("getTenant", 200, name="acme")
    api("getKeys", 200, name="acme")
    api("getPrincipal", 200, name="admin")
    api("getProof", 200, query={"index": 0})
    api("labelCredential", 204, {"label": "phone"}, name="admin", id=device)
    api("invite", 201, {}, name="admin")
    api("suspendTenant", 200, {"reason": "drill"})
    api("suspendPrincipal", 200, {}, name="billing-bot")
    api("rotateWebhookSecret", 200, {"overlap": 60}, name="ops")
    api("subscribePush", 200, push_subscription())
    api("putSso", 201, sso())
    api("linkSso", 200, {"subject": "248"}, name="admin")
    api("getSsoLink", 200, name="admin")
    api("getCredentialLabel", 200, name="admin", id=device)
    api("getWebhook", 200, name="ops")
    api("getPeer", 200, name="partner")
    api("getNode", 200, id="1")
    api("getBundle", 200, id=first)
    assert api("previewPolicy", 200, '[default]\neffect = "deny"')["denies"]["count"] == 1
    assert api("replayPolicy", 200, '[default]\neffect = "deny"')["changes"]
    api("putPolicy", 412, POLICY, headers={"If-Match": '"0"'})
    for name, operation in api.operations.items():
        if operation.method == "get" and name not in api.statuses and name not in NOT_CALLED:
            api(name, 200)

    api("withdrawInvite", 204, name="admin", id=api("listInvites", 200)["invites"][0]["id"])
    api("resumeTenant", 200, {})
    api("resumePrincipal", 200, {}, name="billing-bot")
    api("unsubscribePush", 204)
    api("unlinkSso", 204, name="admin")
    api("deleteSso", 204)
    spare = api("issueCredential", 201, {}, name="admin")["id"]
    api("revokeCredentialAndKeep", 204, {"keep": [device]}, name="admin", id=spare)

    bot("cancel", 200, {"reason": "done"}, id=third)
    assert api("erase", 200, {}, id=third)["erased"]
    api("rotateKey", 200, {})
    bot("endSession", 204, session="default")
    api("revokeGrant", 204, id=grant)
    api("revokeCredential", 204, name="admin", id=device)
    for operation, name in [
        ("Webhook", "ops"),
        ("Peer", "partner"),
        ("Tenant", "acme"),
        ("Principal", "billing-bot"),
    ]:
        api(f"delete{operation}", 204, name=name)

    succeeded = {name for name, statuses in api.statuses.items() if min(statuses) < 300}
    assert api.operations.keys() - succeeded == NOT_CALLED


def test_a_change_that_waits_for_votes_gets_the_documented_reply(api):
    principal(api, "billing-bot", "agent")
    principal(api, "owner2", "owner")
    api("putWebhook", 201, {"url": ""}, name="ops")
    api("putPeer", 201, {**peer(), "roles": ["approver"]}, name="partner")
    api("putTenant", 201, {}, name="acme")
    api("putSso", 201, sso())
    api("suspendTenant", 200, {})
    api("putPolicy", 200, f"{POLICY}approvals = 2\n[admin]\napprovals = 2")

    api("putPolicy", 202, POLICY)
    api("putPrincipal", 202, {"roles": ["viewer"]}, name="reader")
    api("issueCredential", 202, {"signing": "hmac"}, name="billing-bot")
    api("invite", 202, {}, name="billing-bot")
    api("createGrant", 202, grant_for("billing-bot"))
    api("putWebhook", 202, {"url": ""}, name="chat")
    api("putPeer", 202, {**peer(), "roles": ["agent"]}, name="partner")
    api("putTenant", 202, {"retain": 604800}, name="acme")
    api("rotateWebhookSecret", 202, {}, name="ops")
    api("resumeTenant", 202, {})
    api("putSso", 202, {**sso(), "client_id": "other"})
    api("linkSso", 202, {"subject": "248"}, name="owner2")
    api("deleteSso", 202)
    closed = api("putPolicy", 202, "[default]")["approval"]["id"]
    api("cancel", 200, {}, id=closed)
    api("erase", 202, {}, id=closed)
    for operation, name in [
        ("Webhook", "ops"),
        ("Peer", "partner"),
        ("Tenant", "acme"),
        ("Principal", "billing-bot"),
    ]:
        api(f"delete{operation}", 202, name=name)


def test_the_streams_frames_are_as_documented(api):
    owner, document = Owner(api.node), api.schema.raw_schema
    frame = {"$ref": "#/components/schemas/FrameData", "components": document["components"]}
    bot = principal(api, "deploy-bot", "agent")
    with owner.http.stream("GET", "/approvals/stream") as stream:
        documented = document["paths"]["/api/v1/approvals/stream"]["get"]["responses"]["200"]["content"]
        assert stream.headers["content-type"] in documented
        request = bot("submit", 201, CALL)["id"]
        api("decide", 200, {"decision": "approve"}, id=request)
        bot("cancel", 200, {}, id=request)
        frames = (line.removeprefix("data:") for line in stream.iter_lines() if line.startswith("data:"))
        for _ in range(3):
            jsonschema.validate(json.loads(next(frames)), frame)


def test_generated_calls_get_no_server_error_and_no_undocumented_reply(api):
    api("putPolicy", 200, POLICY)
    bot, numbers = principal(api, "billing-bot", "agent"), itertools.count()

    def existing(name, operation):
        """What the path of an operation may name, so that generated bodies get past 404."""
        if name in ("decide", "cancel"):
            # Each is another call, which no remembered decision covers.
            return {"id": bot("submit", 201, {"action": "other", "arguments": next(numbers)})["id"]}
        if name in ("consume", "reportOutcome"):
            return {"id": api("submit", 201, {"action": "other"})["id"]}
        if name in ("issueCredential", "invite", "putPrincipal"):
            return {"name": "billing-bot"}
        if name == "labelCredential":
            return {"name": "admin", "id": api("getMe", 200)["credential"]}
        return {"id": "2"} if name == "putNode" else {"name": "a"} if operation.method == "put" else None

    def fuzz(name, operation, mode):
        @hypothesis.seed(9)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(generation_mode=mode), hypothesis.strategies.booleans())
        def run(case, as_generated):
            if case.path_parameters and not as_generated:
                case.path_parameters = existing(name, operation) or case.path_parameters
            api.send(case)

        run()

    # Those that change who may call, or what becomes of a call, go last.
    last = ["putPolicy", "putPrincipal", "putTenant", "suspendTenant"]
    for name, operation in sorted(api.operations.items(), key=lambda item: item[0] in last):
        if name != "streamApprovals":
            fuzz(name, operation, GenerationMode.POSITIVE)
            if operation.body or operation.query:
                fuzz(name, operation, GenerationMode.NEGATIVE)
    assert api.operations.keys() - api.statuses.keys() == {"streamApprovals"}
    assert {name for name, statuses in api.statuses.items() if 401 in statuses} <= {"redeemInvite"}
