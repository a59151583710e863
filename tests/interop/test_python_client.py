"""The installed wheel's clients and decorator, against a real node and a network that fails."""

import asyncio
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import httpx
import pytest
from countersign import (
    AlreadyUsed,
    AsyncClient,
    Call,
    Changed,
    Client,
    Closed,
    Pending,
    Refused,
    SimulateOnly,
    Unavailable,
    current_release,
    gated,
)

from parties import Owner, output


@pytest.fixture
def owner(node):
    return Owner(node)


class Network(httpx.HTTPTransport):
    """Carries a call to the node, and hands the reply to `meddle`, which may replace it or raise."""

    def __init__(self, meddle):
        super().__init__()
        self.meddle = meddle

    def handle_request(self, request):
        response = super().handle_request(request)
        response.read()
        return self.meddle(request, response) or response


def through(owner, meddle, **options):
    return Client(owner.url, owner.agent_key, http=httpx.Client(transport=Network(meddle)), **options)


@pytest.fixture(params=["sync", "async"])
def refund(request, owner):
    """Calls a gated function through a new client of either kind. `refund.ran` lists its runs."""

    def work(charge, amount=1):
        call.ran.append((charge, amount))
        if charge == "broken":
            raise RuntimeError("a secret")
        return current_release().request.id

    async def work_async(charge, amount=1):
        return work(charge, amount)

    async def call_async(arguments, options):
        async with AsyncClient(owner.url, owner.agent_key) as client:
            return await gated(client, "refund", **options)(work_async)(*arguments)

    def call(*arguments, **options):
        if request.param == "async":
            return asyncio.run(call_async(arguments, options))
        with Client(owner.url, owner.agent_key) as client:
            return gated(client, "refund", **options)(work)(*arguments)

    call.ran = []
    return call


def by_charge(charge, *_):
    return charge


def test_a_key_finds_its_request_and_runs_it_once(owner, refund):
    for _ in range(2):
        with pytest.raises(Pending) as pending:
            refund("ch_1", key=by_charge, wait=0)
    [request] = owner.requests()
    assert request["arguments"] == {"charge": "ch_1", "amount": 1}
    assert str(pending.value).endswith(f"{owner.url}/w/default/console/approvals?approval={request['id']}")
    owner.decide(request["id"])
    with pytest.raises(Changed):
        refund("ch_1", 2, key=by_charge)
    assert refund("ch_1", key=by_charge) == request["id"]
    with pytest.raises(AlreadyUsed):
        refund("ch_1", key=by_charge)
    assert refund.ran == [("ch_1", 1)]
    assert [it["outcome"] for it in owner.requests()] == [{"state": "succeeded"}]


def test_what_is_not_approved_for_execution_does_not_run(owner, refund):
    with pytest.raises(Closed, match="^the request was denied by admin: too much$") as closed:
        refund("ch_1", on_pending=lambda it: owner.decide(it.id, "deny", reason="too much"))
    assert str(pickle.loads(pickle.dumps(closed.value))) == str(closed.value)
    with pytest.raises(SimulateOnly):
        refund("ch_1", on_pending=lambda it: owner.decide(it.id, "approve_simulate"))
    with pytest.raises(Closed, match="cancelled by billing-bot: nobody decided"):
        refund("ch_1", wait=0)
    assert refund.ran == []
    assert [it["status"] for it in owner.requests()] == ["denied", "approved", "cancelled"]


def test_an_exception_is_reported_without_its_message(owner, refund):
    with pytest.raises(RuntimeError):
        refund("broken", on_pending=lambda it: owner.decide(it.id))
    assert owner.requests()[0]["outcome"] == {"state": "failed", "detail": "RuntimeError"}
    with pytest.raises(LookupError):
        current_release()


def test_of_racing_runs_with_one_key_one_runs(owner, refund):
    with pytest.raises(Pending) as pending:
        refund("ch_1", key=by_charge, wait=0)
    with ThreadPoolExecutor(6) as pool:
        runs = [pool.submit(refund, "ch_1", key=by_charge) for _ in range(6)]
        owner.decide(pending.value.request.id)
    assert sum(isinstance(run.exception(), AlreadyUsed) for run in runs) == 5
    assert refund.ran == [("ch_1", 1)]


def test_a_process_that_dies_in_the_call_does_not_run_it_again(owner, tmp_path):
    program = """
import os, countersign
try:
    with countersign.Client().approved(countersign.Call("tool.lookup"), key="once"):
        print("ran", flush=True)
        os._exit(0)
except countersign.AlreadyUsed:
    print("used")
"""
    assert [output(owner.launch(tmp_path, "-c", program)) for _ in range(2)] == ["ran\n", "used\n"]
    assert [it["outcome"] for it in owner.requests()] == [{"state": "unknown"}]


def test_a_request_that_loses_its_quorum_is_waited_for_again(owner):
    asked = []

    def on_pending(request):
        asked.append(request.id)
        if len(asked) == 1:
            owner.decide(request.id)
        else:
            owner.http.post(f"/approvals/{request.id}/cancel", json={"reason": "one was not enough"})

    def tighten(request, response):
        if request.method == "GET" and response.json()["status"] == "approved":
            owner.signed("PUT", "/policy", '[default]\neffect = "ask"\napprovals = 2')

    client = through(owner, tighten)
    with pytest.raises(Closed, match="one was not enough"), client.approved(Call("a"), on_pending=on_pending):
        pytest.fail("it ran")
    assert asked == [asked[0]] * 2


def test_every_reply_may_be_lost_once(owner):
    seen = set()

    def lose(request, response):
        if (step := (request.url.path, response.json()["status"])) not in seen:
            seen.add(step)
            raise httpx.ReadError("lost")

    with through(owner, lose, patience=90).approved(Call("a"), on_pending=lambda it: owner.decide(it.id)):
        pass
    assert len(seen) == 4
    assert [it["outcome"] for it in owner.requests()] == [{"state": "succeeded"}]


@pytest.mark.parametrize(
    "forge",
    [
        lambda reply: httpx.Response(200, text="<html>"),
        lambda reply: httpx.Response(200, json=[]),
        lambda reply: httpx.Response(502, json=reply),
        lambda reply: httpx.Response(307, headers={"location": "/api/v1/me"}),
        lambda reply: httpx.Response(200, json={**reply, "receipt": None}),
        lambda reply: httpx.Response(200, json={**reply, "status": "approved"}),
        lambda reply: httpx.Response(200, json={**reply, "status": "fine"}),
    ],
)
def test_an_answer_that_cannot_be_read_runs_nothing(owner, forge):
    client = through(owner, lambda _, response: forge(response.json()), patience=0)
    with pytest.raises(Unavailable), client.approved(Call("tool.lookup")):
        pytest.fail("it ran")


def test_a_node_that_is_down_is_passed_over_and_none_runs_nothing(owner):
    def meddle(request, _):
        if request.url.path.startswith("/down"):
            raise httpx.ConnectError("refused")

    http = httpx.Client(transport=Network(meddle))
    client = Client(f"{owner.url}/down/, {owner.url}/", owner.agent_key, agent_id="r\u00e9my", http=http)
    with client.approved(Call("tool.lookup")) as release:
        assert release.request.json["agent_id"] == "r\u00e9my"
    client = Client(f"{owner.url}/down", owner.agent_key, patience=0, http=http)
    with pytest.raises(Unavailable, match="no node answered.*refused"), client.approved(Call("tool.lookup")):
        pytest.fail("it ran")


def test_a_wait_outlasts_an_outage_and_a_lost_report_loses_no_result(owner, caplog):
    polls = []

    def meddle(request, _):
        polls.append(request.method)
        if request.url.path.endswith("/outcome") or (request.method == "GET" and polls.count("GET") < 4):
            raise httpx.ConnectError("refused")

    run = gated(through(owner, meddle, patience=0), "a", on_pending=lambda it: owner.decide(it.id))(lambda: 7)
    assert run() == 7
    assert "is not recorded" in caplog.text


def test_a_request_can_be_read_cancelled_and_expire(owner):
    client = Client(owner.url, owner.agent_key)
    request = client.ask(Call("a"), "any key \u2603\n")
    assert client.get(request.id).status == "pending"
    assert [client.cancel(request.id, reason).reason for reason in ["first", "second"]] == ["first"] * 2
    with pytest.raises(Closed, match="^the request expired"), client.approved(Call("a", ttl=1)):
        pytest.fail("it ran")
    with pytest.raises(Refused) as refused:
        client.get("no/such?id")
    assert refused.value.code == "not_found"


def test_a_function_runs_with_the_arguments_that_were_reviewed(owner):
    to, connection = ["a@example.com"], object()

    def change_and_approve(request):
        to.append("b@example.com")
        owner.decide(request.id)

    @gated(Client(owner.url, owner.agent_key), "mail", omit=["db"], on_pending=change_and_approve)
    def mail(db, to, /, *more, **headers):
        return db, to, more, headers

    assert list(inspect.signature(mail).parameters) == ["db", "to", "more", "headers"]
    assert mail(connection, to, 1, db="x") == (connection, ["a@example.com"], (1,), {"db": "x"})
    for unfit in [object(), float("nan"), {1: 2}, 2**64 + 1, "\ud800"]:
        with pytest.raises(ValueError, match="^argument to: "):
            mail(connection, unfit)
    shown = {"to": ["a@example.com"], "more": [1], "headers": {"db": "x"}}
    assert [it["arguments"] for it in owner.requests()] == [shown]


def test_a_mistake_in_setting_up_is_named_and_shows_no_secret(owner, monkeypatch):
    monkeypatch.delenv("COUNTERSIGN_API_KEY", raising=False)
    with pytest.raises(ValueError, match="set COUNTERSIGN_API_KEY"):
        Client(owner.url)
    for url, key in [
        (owner.url.replace("//", "//a:hidden@"), "k"),
        ("hidden:1", "k"),
        (owner.url, "hidden\nk"),
    ]:
        with pytest.raises(ValueError) as error:
            Client(url, key)
        assert "hidden" not in str(error.value)
    client = Client(owner.url, f"{owner.agent_key}\r\n")
    with pytest.raises(TypeError, match="AsyncClient"):
        gated(client, "a")(asyncio.sleep)
    with pytest.raises(TypeError, match="generator"):
        gated(client, "a")(lambda: (yield))
    with pytest.raises(ValueError, match="key is empty"):
        gated(client, "a", key=lambda: None)(lambda: 1)()
    assert client.ask(Call("tool.lookup"), "k").status == "approved"


def test_the_wheel_is_typed_and_needs_no_extra(owner, tmp_path):
    assert files("countersign").joinpath("py.typed").is_file()
    program = "import sys, countersign; print({'jwt', 'langgraph', 'agents'} & set(sys.modules))"
    assert output(owner.launch(tmp_path, "-c", program)) == "set()\n"
