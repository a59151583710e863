"""A tool server's check of the receipts that a real node signs."""

import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import jwt
import pytest
from countersign import Call, Client, Unavailable
from countersign.canonical import canonical, digest
from countersign.receipts import BadReceipt, ReceiptChecker, SqliteStore, fetch_keys

from parties import Owner

ACTION, ARGUMENTS = "tool.lookup", {"charge": "ch_1", "amount": 2**53 + 1}


@pytest.fixture
def owner(node, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("COUNTERSIGN_URL", node.url)
    return Owner(node)


def receipt_of(owner, arguments=ARGUMENTS, **more):
    with Client(owner.url, owner.agent_key) as client, client.approved(Call(ACTION, arguments, **more)) as it:
        return it.receipt


def test_a_receipt_is_good_for_its_own_call_once_even_after_a_restart(owner):
    receipt, checker = receipt_of(owner), ReceiptChecker("default")
    for action, arguments, namespace in [
        ("tool.lookups", ARGUMENTS, "default"),
        (ACTION, {**ARGUMENTS, "amount": 2**53}, "default"),
        (ACTION, {**ARGUMENTS, "amount": float(2**53 + 1)}, "default"),
        (ACTION, ARGUMENTS, "prod"),
    ]:
        with pytest.raises(BadReceipt, match="for another call"):
            checker.check(receipt, action, arguments, namespace=namespace)
    with pytest.raises(BadReceipt, match="not JSON"):
        checker.check(receipt, ACTION, {"charge": object()})
    accepted = checker.check(receipt, ACTION, ARGUMENTS)
    assert (accepted.request_id, accepted.agent_id) == (owner.requests()[0]["id"], "billing-bot")
    with pytest.raises(BadReceipt, match="has been used"):
        ReceiptChecker("default").check(receipt, ACTION, ARGUMENTS)


def test_of_servers_that_race_for_a_receipt_one_accepts_it(owner):
    receipt, checkers = receipt_of(owner), [ReceiptChecker("default") for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        checks = [pool.submit(checker.check, receipt, ACTION, ARGUMENTS) for checker in checkers]
    assert sorted(type(check.exception()).__name__ for check in checks) == ["BadReceipt"] * 5 + ["NoneType"]


def test_a_receipt_to_simulate_does_not_execute(owner):
    receipt, checker = receipt_of(owner, mode="simulate"), ReceiptChecker("default")
    with pytest.raises(BadReceipt, match="to simulate the call, not to execute"):
        checker.check(receipt, ACTION, ARGUMENTS)
    checker.check(receipt, ACTION, ARGUMENTS, mode="simulate")


def test_only_the_tenants_own_unexpired_signature_counts(owner, monkeypatch):
    receipt, checker = receipt_of(owner), ReceiptChecker("default")
    head, claims, _ = receipt.split(".")
    read, kid = (
        jwt.decode(receipt, options={"verify_signature": False}),
        jwt.get_unverified_header(receipt)["kid"],
    )
    for forged in [
        None,
        "",
        "\ud800",
        f"{head}.{claims}.{receipt_of(owner).split('.')[2]}",
        jwt.encode(read, None, "none", {"kid": kid}),
        jwt.encode(read, fetch_keys("default")["keys"][0]["x"], "HS256", {"kid": kid}),
        jwt.encode(read, None, "none"),
    ]:
        with pytest.raises(BadReceipt):
            checker.check(forged, ACTION, ARGUMENTS)

    owner.signed("PUT", "/tenants/acme", {})
    with pytest.raises(BadReceipt, match="not signed with a key of the tenant acme"):
        ReceiptChecker("acme").check(receipt, ACTION, ARGUMENTS)
    with pytest.raises(BadReceipt, match="issuer"):
        ReceiptChecker("acme", keys=fetch_keys("default")).check(receipt, ACTION, ARGUMENTS)
    with pytest.raises(Unavailable, match="nobody"):
        ReceiptChecker("nobody")

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(seconds=301)

    with monkeypatch.context() as patch, pytest.raises(BadReceipt, match="expired"):
        patch.setattr(jwt.api_jwt, "datetime", Later)
        checker.check(receipt, ACTION, ARGUMENTS)
    checker.check(receipt, ACTION, ARGUMENTS)


def test_a_store_that_does_not_say_yes_accepts_nothing(owner):
    class Forgetful:
        def take(self, jti, keep_until):
            return "OK"

    with pytest.raises(BadReceipt):
        ReceiptChecker("default", store=Forgetful()).check(receipt_of(owner), ACTION, ARGUMENTS)


def test_the_store_forgets_only_what_is_past_its_time(tmp_path):
    store, now = SqliteStore(tmp_path / "used.db"), int(time.time())
    assert [store.take("old", now - 1), store.take("new", now + 3600)] == [True, True]
    assert [store.take("old", now - 1), store.take("new", now + 3600)] == [True, False]


def test_the_digest_is_the_nodes_for_awkward_values(owner):
    draw = random.Random(9)
    floats = [struct.unpack("d", draw.randbytes(8))[0] for _ in range(500)]
    arguments = {
        "floats": [it for it in floats if it - it == 0] + [5.0, -0.0, 1e21, 1e-7, 2.0**63, 2.0**64],
        "integers": [2**53 + 1, 2**64 - 1, -(2**63), 10**20, 10**21, -(10**30), True],
        "\ufb01": {"\U0001f600": None, "\ufb01": 1, "": '\0\x1f\x7f\u2028"\\/e\u0301'},
    }
    # Sent as `json` spells it, so that the node's canonical form owes nothing to the package's.
    request = (
        owner.http.post("/approvals", json={"action": "a", "arguments": arguments}).raise_for_status().json()
    )
    signed = {name: request[name] for name in ["action", "agent_id", "namespace", "salt", "tenant"]}
    assert digest({**signed, "arguments": arguments}) == request["digest"]
    ReceiptChecker("default").check(receipt_of(owner, arguments), ACTION, arguments)
    for lossy in [2**64, -(2**63) - 1, 10**400]:
        assert owner.http.post("/approvals", json={"action": "a", "arguments": lossy}).status_code == 400
        with pytest.raises(ValueError, match="lose digits"):
            canonical(lossy)
