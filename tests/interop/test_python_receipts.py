"""`ReceiptChecker`, which a tool server uses, with receipts that a real node has signed."""

import json
import math
import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import jwt
import pytest
from countersign import Call, Client, Unavailable, receipts
from countersign.canonical import canonical_json, digest
from countersign.receipts import BadReceipt, ReceiptChecker, SqliteStore, fetch_keys

from helpers import Owner

ACTION = "tool.lookup"
ARGUMENTS = {"charge": "ch_1", "amount": 2**53 + 1}


@pytest.fixture
def owner(node, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("COUNTERSIGN_URL", node.url)
    return Owner(node)


@pytest.fixture
def checker(owner):
    return ReceiptChecker("default")


@pytest.fixture
def receipt(owner):
    return get_receipt(owner)


def get_receipt(owner, arguments=ARGUMENTS, **fields):
    with (
        Client(owner.url, owner.agent_key) as client,
        client.approved(Call(ACTION, arguments, **fields)) as release,
    ):
        return release.receipt


def test_a_receipt_is_accepted_only_for_its_own_call(owner, checker, receipt):
    other_calls = [
        ("tool.lookups", ARGUMENTS, "default"),
        (ACTION, {**ARGUMENTS, "amount": 2**53}, "default"),
        (ACTION, {**ARGUMENTS, "amount": float(2**53 + 1)}, "default"),
        (ACTION, ARGUMENTS, "prod"),
    ]
    for action, arguments, namespace in other_calls:
        with pytest.raises(BadReceipt, match="for another call"):
            checker.check(receipt, action, arguments, namespace=namespace)
    with pytest.raises(BadReceipt, match="not JSON"):
        checker.check(receipt, ACTION, {"charge": object()})

    accepted = checker.check(receipt, ACTION, ARGUMENTS)
    assert accepted.request_id == owner.requests()[0]["id"]
    assert accepted.agent_id == "billing-bot"


def test_a_receipt_says_in_which_context_its_call_was_approved(owner, checker, receipt):
    here = {"project": "/srv/shop"}
    receipt_with_context = get_receipt(owner, context=here)

    for wrong_receipt, context in [(receipt_with_context, {"project": "/"}), (receipt, here), (receipt, {})]:
        with pytest.raises(BadReceipt, match="for another call"):
            checker.check(wrong_receipt, ACTION, ARGUMENTS, context=context)

    assert checker.check(receipt_with_context, ACTION, ARGUMENTS).context == here
    assert checker.check(get_receipt(owner, context=here), ACTION, ARGUMENTS, context=here).context == here
    assert checker.check(receipt, ACTION, ARGUMENTS).context is None


def test_a_used_receipt_is_refused_after_a_restart(checker, receipt):
    checker.check(receipt, ACTION, ARGUMENTS)
    with pytest.raises(BadReceipt, match="has been used"):
        ReceiptChecker("default").check(receipt, ACTION, ARGUMENTS)


def test_only_one_of_several_concurrent_checkers_accepts_a_receipt(receipt):
    checkers = [ReceiptChecker("default") for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        futures = [pool.submit(checker.check, receipt, ACTION, ARGUMENTS) for checker in checkers]

    errors = [future.exception() for future in futures]
    assert errors.count(None) == 1
    assert sum(isinstance(error, BadReceipt) for error in errors) == 5


def test_a_receipt_for_a_simulation_does_not_permit_execution(owner, checker):
    receipt = get_receipt(owner, mode="simulate")
    with pytest.raises(BadReceipt, match="to simulate the call, not to execute"):
        checker.check(receipt, ACTION, ARGUMENTS)
    checker.check(receipt, ACTION, ARGUMENTS, mode="simulate")


def test_a_forged_receipt_is_refused(owner, checker, receipt):
    claims = jwt.decode(receipt, options={"verify_signature": False})
    header = {"kid": jwt.get_unverified_header(receipt)["kid"]}
    signed_part = receipt.rpartition(".")[0]
    other_signature = get_receipt(owner).rpartition(".")[2]
    public_key = fetch_keys("default")["keys"][0]["x"]

    forgeries = [
        None,
        "",
        "\ud800",
        f"{signed_part}.{other_signature}",
        jwt.encode(claims, None, "none", header),
        jwt.encode(claims, public_key, "HS256", header),
        jwt.encode(claims, None, "none"),
    ]
    for forgery in forgeries:
        with pytest.raises(BadReceipt):
            checker.check(forgery, ACTION, ARGUMENTS)
    checker.check(receipt, ACTION, ARGUMENTS)


def test_another_tenants_receipt_is_refused(owner, checker, receipt):
    owner.send_signed("PUT", "/tenants/acme", {})
    with pytest.raises(BadReceipt, match="not signed with a key of the tenant acme"):
        ReceiptChecker("acme").check(receipt, ACTION, ARGUMENTS)
    with pytest.raises(BadReceipt, match="issuer"):
        ReceiptChecker("acme", keys=fetch_keys("default")).check(receipt, ACTION, ARGUMENTS)
    checker.check(receipt, ACTION, ARGUMENTS)


def test_a_checker_follows_a_rotation_unless_its_keys_are_pinned(owner, checker, receipt):
    pinned = ReceiptChecker("default", keys=fetch_keys("default"))
    owner.send_signed("POST", "/identity/rotate", {})
    new_receipt = get_receipt(owner)

    with pytest.raises(BadReceipt, match="not signed with a key"):
        pinned.check(new_receipt, ACTION, ARGUMENTS)
    checker.check(new_receipt, ACTION, ARGUMENTS)
    checker.check(receipt, ACTION, ARGUMENTS)


def test_a_checker_drops_a_leaked_key_once_its_keys_are_old(owner, receipt, monkeypatch):
    monkeypatch.setattr(receipts, "KEYS_MAX_AGE_SECONDS", 0)
    checker = ReceiptChecker("default")
    owner.send_signed("POST", "/identity/rotate", {"leaked": True})

    with pytest.raises(BadReceipt, match="not signed with a key"):
        checker.check(receipt, ACTION, ARGUMENTS)


def test_only_an_unknown_key_needs_a_node(owner, receipt, monkeypatch):
    def unreachable(*_):
        raise Unavailable("no node responds")

    monkeypatch.setattr(receipts, "KEYS_MAX_AGE_SECONDS", 0)
    checker = ReceiptChecker("default")
    owner.send_signed("POST", "/identity/rotate", {})
    new_receipt = get_receipt(owner)

    with monkeypatch.context() as patch:
        patch.setattr(receipts, "fetch_keys", unreachable)
        checker.check(receipt, ACTION, ARGUMENTS)
        with pytest.raises(Unavailable):
            checker.check(new_receipt, ACTION, ARGUMENTS)
    checker.check(new_receipt, ACTION, ARGUMENTS)


def test_receipts_with_unknown_keys_are_fetched_for_at_most_once_a_second(checker, monkeypatch):
    fetch_times = []

    def timed_fetch(*arguments):
        fetch_times.append(time.monotonic())
        return fetch_keys(*arguments)

    monkeypatch.setattr(receipts, "fetch_keys", timed_fetch)
    forgeries = [jwt.encode({}, None, "none", {"kid": str(number)}) for number in range(8)]
    started = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(checker.check, forgery, ACTION, ARGUMENTS) for forgery in forgeries]

    assert all(isinstance(future.exception(), BadReceipt) for future in futures)
    assert 1 <= len(fetch_times) <= 1 + fetch_times[-1] - started


def test_a_checker_cannot_be_created_for_an_unknown_tenant(owner):
    with pytest.raises(Unavailable, match="nobody"):
        ReceiptChecker("nobody")


def test_an_expired_receipt_is_refused(checker, receipt, monkeypatch):
    class DatetimeAfterExpiry(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(seconds=301)

    with monkeypatch.context() as patch, pytest.raises(BadReceipt, match="expired"):
        patch.setattr(jwt.api_jwt, "datetime", DatetimeAfterExpiry)
        checker.check(receipt, ACTION, ARGUMENTS)
    checker.check(receipt, ACTION, ARGUMENTS)


def test_a_store_that_does_not_return_true_accepts_nothing(receipt):
    class FaultyStore:
        def take(self, jti, keep_until):
            return "OK"

    with pytest.raises(BadReceipt):
        ReceiptChecker("default", store=FaultyStore()).check(receipt, ACTION, ARGUMENTS)


def test_the_store_forgets_an_id_only_after_its_retention(tmp_path):
    store = SqliteStore(tmp_path / "used.db")
    past = int(time.time()) - 1
    future = int(time.time()) + 3600
    assert store.take("old", past) is True
    assert store.take("new", future) is True

    assert store.take("old", past) is True
    assert store.take("new", future) is False


def test_each_call_has_the_digest_of_its_vector():
    vectors = json.loads((Path(__file__).parents[2] / "core/tests/digests.json").read_text())
    assert vectors
    for vector in vectors:
        call = json.loads(vector["call"])
        assert canonical_json(call).decode() == vector["canonical"], vector["name"]
        assert digest(call) == vector["digest"], vector["name"]


def test_the_package_computes_the_same_digest_as_the_node(owner, checker):
    rng = random.Random(9)
    random_floats = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(500)]
    arguments = {
        "floats": [*filter(math.isfinite, random_floats), 5.0, -0.0, 1e21, 1e-7, 2.0**63, 2.0**64],
        "integers": [2**53 + 1, 2**64 - 1, -(2**63), 10**20, 10**21, -(10**30), True],
        "\ufb01": {"\U0001f600": None, "\ufb01": 1, "": '\0\x1f\x7f\u2028"\\/e\u0301'},
    }

    # httpx serializes this body, so the node's canonical form does not depend on the package's.
    request = owner.post("/approvals", {"action": "a", "arguments": arguments})
    other_fields = {name: request[name] for name in ["action", "agent_id", "namespace", "salt", "tenant"]}
    assert digest({**other_fields, "arguments": arguments}) == request["digest"]
    checker.check(get_receipt(owner, arguments), ACTION, arguments)


def test_the_package_and_the_node_both_reject_an_integer_that_would_lose_digits(owner):
    for integer in [2**64, -(2**63) - 1, 10**400]:
        assert owner.http.post("/approvals", json={"action": "a", "arguments": integer}).status_code == 400
        with pytest.raises(ValueError, match="lose digits"):
            canonical_json(integer)
