"""The Python clients and the `gated` decorator, against a real node and over a faulty network."""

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

from helpers import Owner


@pytest.fixture
def owner(node):
    return Owner(node)


@pytest.fixture
def client(owner):
    with Client(owner.url, owner.agent_key) as client:
        yield client


class InterceptingTransport(httpx.HTTPTransport):
    """Sends each API call to the node, then calls `intercept`, which may replace the response or raise."""

    def __init__(self, intercept):
        super().__init__()
        self.intercept = intercept

    def handle_request(self, request):
        response = super().handle_request(request)
        response.read()
        return self.intercept(request, response) or response


def intercepted_client(owner, intercept, url=None, **options):
    http = httpx.Client(transport=InterceptingTransport(intercept))
    return Client(url or owner.url, owner.agent_key, http=http, **options)


class GatedRefund:
    """Calls a gated function through a new client each time. Keyword arguments are options for `gated`."""

    def __init__(self, owner, use_asyncio):
        self.owner = owner
        self.use_asyncio = use_asyncio
        self.runs = []

    def __call__(self, *arguments, **options):
        if self.use_asyncio:
            return asyncio.run(self._call_async(arguments, options))
        with Client(self.owner.url, self.owner.agent_key) as client:
            return gated(client, "refund", **options)(self._refund)(*arguments)

    async def _call_async(self, arguments, options):
        async with AsyncClient(self.owner.url, self.owner.agent_key) as client:
            return await gated(client, "refund", **options)(self._refund_async)(*arguments)

    def _refund(self, charge, amount=1):
        self.runs.append((charge, amount))
        if charge == "broken":
            raise RuntimeError("a secret")
        return current_release().request.id

    async def _refund_async(self, charge, amount=1):
        return self._refund(charge, amount)


@pytest.fixture(params=["sync", "async"])
def refund(request, owner):
    return GatedRefund(owner, use_asyncio=request.param == "async")


def key_by_charge(charge, *_):
    return charge


def voting(owner, decision="approve", **fields):
    """Returns an `on_pending` callback that votes on the request."""
    return lambda request: owner.vote(request.id, decision, **fields)


def statuses(owner):
    return [request["status"] for request in owner.requests()]


def outcomes(owner):
    return [request["outcome"] for request in owner.requests()]


def test_calls_with_one_key_share_one_request(owner, refund):
    for _ in range(2):
        with pytest.raises(Pending) as pending:
            refund("ch_1", key=key_by_charge, wait=0)

    [request] = owner.requests()
    assert request["arguments"] == {"charge": "ch_1", "amount": 1}
    assert str(pending.value).endswith(f"{owner.url}/w/default/console/approvals?approval={request['id']}")
    assert refund.runs == []


def test_an_approval_runs_only_its_own_arguments_and_only_once(owner, refund):
    with pytest.raises(Pending) as pending:
        refund("ch_1", key=key_by_charge, wait=0)
    request_id = pending.value.request.id
    owner.vote(request_id)

    with pytest.raises(Changed):
        refund("ch_1", 2, key=key_by_charge)
    assert refund("ch_1", key=key_by_charge) == request_id
    with pytest.raises(AlreadyUsed):
        refund("ch_1", key=key_by_charge)

    assert refund.runs == [("ch_1", 1)]
    assert outcomes(owner) == [{"state": "succeeded"}]


def test_a_denied_call_does_not_run(owner, refund):
    with pytest.raises(Closed, match="^the request was denied by admin: too much$") as closed:
        refund("ch_1", on_pending=voting(owner, "deny", reason="too much"))

    assert refund.runs == []
    assert statuses(owner) == ["denied"]
    # Process pools and task queues pickle exceptions.
    assert str(pickle.loads(pickle.dumps(closed.value))) == str(closed.value)


def test_a_call_approved_only_as_a_simulation_does_not_run(owner, refund):
    with pytest.raises(SimulateOnly):
        refund("ch_1", on_pending=voting(owner, "approve_simulate"))

    assert refund.runs == []
    assert statuses(owner) == ["approved"]


def test_each_call_without_a_key_has_its_own_request_which_is_cancelled_on_timeout(owner, refund):
    for _ in range(2):
        with pytest.raises(Closed, match="cancelled by billing-bot: nobody decided"):
            refund("ch_1", wait=0)

    assert refund.runs == []
    assert statuses(owner) == ["cancelled", "cancelled"]


def test_an_exception_is_reported_without_its_message(owner, refund):
    with pytest.raises(RuntimeError):
        refund("broken", on_pending=voting(owner))

    assert outcomes(owner) == [{"state": "failed", "detail": "RuntimeError"}]
    with pytest.raises(LookupError):
        current_release()


def test_only_one_of_several_concurrent_calls_with_one_key_runs(owner, refund):
    with pytest.raises(Pending) as pending:
        refund("ch_1", key=key_by_charge, wait=0)

    with ThreadPoolExecutor(6) as pool:
        futures = [pool.submit(refund, "ch_1", key=key_by_charge) for _ in range(6)]
        owner.vote(pending.value.request.id)

    assert sum(isinstance(future.exception(), AlreadyUsed) for future in futures) == 5
    assert refund.runs == [("ch_1", 1)]


def test_a_call_is_not_run_again_after_its_process_dies(owner, tmp_path):
    program = """
import os, countersign
try:
    with countersign.Client().approved(countersign.Call("tool.lookup"), key="once"):
        print("ran", flush=True)
        os._exit(0)
except countersign.AlreadyUsed:
    print("used")
"""
    assert owner.run_agent(tmp_path, "-c", program) == "ran\n"
    assert owner.run_agent(tmp_path, "-c", program) == "used\n"
    assert outcomes(owner) == [{"state": "unknown"}]


def test_the_client_waits_again_when_a_request_loses_its_quorum(owner):
    pending_ids = []

    def approve_then_cancel(request):
        pending_ids.append(request.id)
        if len(pending_ids) == 1:
            owner.vote(request.id)
        else:
            owner.post(f"/approvals/{request.id}/cancel", {"reason": "one was not enough"})

    def raise_quorum_once_approved(request, response):
        if request.method == "GET" and response.json()["status"] == "approved":
            owner.send_signed("PUT", "/policy", '[default]\neffect = "ask"\napprovals = 2')

    client = intercepted_client(owner, raise_quorum_once_approved)
    with (
        pytest.raises(Closed, match="one was not enough"),
        client.approved(Call("a"), on_pending=approve_then_cancel),
    ):
        pytest.fail("the call ran")
    assert pending_ids == [pending_ids[0]] * 2


def test_a_call_succeeds_when_every_response_is_lost_once(owner):
    lost = set()

    def lose_first_response(request, response):
        step = (request.url.path, response.json()["status"])
        if step not in lost:
            lost.add(step)
            raise httpx.ReadError("lost")

    client = intercepted_client(owner, lose_first_response, patience=90)
    with client.approved(Call("a"), on_pending=voting(owner)):
        pass

    # The four steps are the submit, the wait, the consume and the report.
    assert len(lost) == 4
    assert outcomes(owner) == [{"state": "succeeded"}]


INVALID_RESPONSES = {
    "not JSON": lambda body: httpx.Response(200, text="<html>"),
    "not an object": lambda body: httpx.Response(200, json=[]),
    "error status": lambda body: httpx.Response(502, json=body),
    "redirect": lambda body: httpx.Response(307, headers={"location": "/api/v1/me"}),
    "no receipt": lambda body: httpx.Response(200, json={**body, "receipt": None}),
    "not consumed": lambda body: httpx.Response(200, json={**body, "status": "approved"}),
    "unknown status": lambda body: httpx.Response(200, json={**body, "status": "fine"}),
}


@pytest.mark.parametrize("corrupt", INVALID_RESPONSES.values(), ids=INVALID_RESPONSES.keys())
def test_an_invalid_response_runs_nothing(owner, corrupt):
    client = intercepted_client(owner, lambda _, response: corrupt(response.json()), patience=0)
    with pytest.raises(Unavailable), client.approved(Call("tool.lookup")):
        pytest.fail("the call ran")


def refuse_connections_under_down(request, _response):
    if request.url.path.startswith("/down"):
        raise httpx.ConnectError("refused")


def test_the_client_fails_over_from_a_node_that_is_down(owner):
    urls = f"{owner.url}/down/, {owner.url}/"
    client = intercepted_client(owner, refuse_connections_under_down, urls, agent_id="r\u00e9my")
    with client.approved(Call("tool.lookup")) as release:
        assert release.request.json["agent_id"] == "r\u00e9my"


def test_nothing_runs_when_every_node_is_down(owner):
    client = intercepted_client(owner, refuse_connections_under_down, f"{owner.url}/down", patience=0)
    with pytest.raises(Unavailable, match="no node answered.*refused"), client.approved(Call("tool.lookup")):
        pytest.fail("the call ran")


def test_a_wait_continues_through_an_outage(owner):
    polls = []

    def fail_first_three_polls(request, _response):
        if request.method == "GET":
            polls.append(request)
            if len(polls) <= 3:
                raise httpx.ConnectError("refused")

    client = intercepted_client(owner, fail_first_three_polls, patience=0)
    function = gated(client, "a", on_pending=voting(owner))(lambda: 7)
    assert function() == 7


def test_a_function_returns_its_result_when_the_outcome_cannot_be_reported(owner, caplog):
    def fail_reports(request, _response):
        if request.url.path.endswith("/outcome"):
            raise httpx.ConnectError("refused")

    client = intercepted_client(owner, fail_reports, patience=0)
    function = gated(client, "a", on_pending=voting(owner))(lambda: 7)
    assert function() == 7
    assert "is not recorded" in caplog.text


def test_a_key_may_be_any_text(client):
    request = client.ask(Call("a"), "any key \u2603\n")
    assert client.get(request.id).status == "pending"


def test_cancelling_twice_keeps_the_first_reason(client):
    request = client.ask(Call("a"), "k")
    assert client.cancel(request.id, "first").reason == "first"
    assert client.cancel(request.id, "second").reason == "first"


def test_a_call_does_not_run_after_its_request_expires(client):
    with pytest.raises(Closed, match="^the request expired"), client.approved(Call("a", ttl=1)):
        pytest.fail("the call ran")


def test_an_id_is_escaped_in_the_url(client):
    with pytest.raises(Refused) as refused:
        client.get("no/such?id")
    assert refused.value.code == "not_found"


def test_a_function_runs_with_the_arguments_that_were_reviewed(owner, client):
    recipients = ["a@example.com"]
    connection = object()

    def change_and_approve(request):
        recipients.append("b@example.com")
        owner.vote(request.id)

    @gated(client, "mail", omit=["db"], on_pending=change_and_approve)
    def mail(db, to, /, *more, **headers):
        return db, to, more, headers

    assert list(inspect.signature(mail).parameters) == ["db", "to", "more", "headers"]
    assert mail(connection, recipients, 1, db="x") == (connection, ["a@example.com"], (1,), {"db": "x"})
    [request] = owner.requests()
    assert request["arguments"] == {"to": ["a@example.com"], "more": [1], "headers": {"db": "x"}}


def test_an_argument_that_is_not_plain_json_is_rejected_before_submitting(owner, client):
    mail = gated(client, "mail")(lambda to: None)
    for value in [object(), float("nan"), {1: 2}, 2**64 + 1, "\ud800"]:
        with pytest.raises(ValueError, match="^argument to: "):
            mail(value)
    assert owner.requests() == []


def test_the_saved_agent_profile_is_used_only_for_its_own_node(owner, monkeypatch, tmp_path):
    monkeypatch.delenv("COUNTERSIGN_API_KEY", raising=False)
    monkeypatch.delenv("COUNTERSIGN_URL", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(ValueError, match="set COUNTERSIGN_API_KEY"):
        Client()

    profile = tmp_path / "countersign/profiles/agent.toml"
    profile.parent.mkdir(parents=True)
    profile.write_text(f'\ufeffurl = "{owner.url}"\r\napi_key = "{owner.agent_key}"\r\n')
    assert Client().ask(Call("tool.lookup"), "k").status == "approved"
    with pytest.raises(ValueError, match="has none for this node"):
        Client("http://127.0.0.1:1")


@pytest.mark.parametrize("variable", [("ALL_PROXY", "socks://127.0.0.1:1"), ("NO_PROXY", "fd00::/8")])
def test_proxy_variables_do_not_affect_a_client_of_a_loopback_node(owner, monkeypatch, variable):
    monkeypatch.setenv(*variable)
    assert Client(owner.url, owner.agent_key).ask(Call("tool.lookup"), "k").status == "approved"
    request = asyncio.run(AsyncClient(owner.url, owner.agent_key).ask(Call("tool.lookup"), "k"))
    assert request.status == "approved"

    # Creating a client sends nothing.
    with pytest.raises(ValueError, match=variable[0]):
        Client("https://node.invalid", owner.agent_key)


@pytest.mark.parametrize(
    ("url", "api_key"),
    [("http://a:hidden@127.0.0.1:1", "k"), ("hidden:1", "k"), ("http://127.0.0.1:1", "hidden\nk")],
)
def test_the_error_for_an_invalid_setting_does_not_quote_it(url, api_key):
    with pytest.raises(ValueError) as error:
        Client(url, api_key)
    assert "hidden" not in str(error.value)


def test_a_line_ending_after_the_api_key_is_ignored(owner):
    client = Client(owner.url, f"{owner.agent_key}\r\n")
    assert client.ask(Call("tool.lookup"), "k").status == "approved"


def test_misuse_of_the_decorator_is_explained(client):
    with pytest.raises(TypeError, match="AsyncClient"):
        gated(client, "a")(asyncio.sleep)
    with pytest.raises(TypeError, match="generator"):
        gated(client, "a")(lambda: (yield))
    with pytest.raises(ValueError, match="key is empty"):
        gated(client, "a", key=lambda: None)(lambda: 1)()


def test_the_wheel_is_marked_as_typed():
    assert files("countersign").joinpath("py.typed").is_file()


def test_importing_the_package_needs_no_optional_dependency(owner, tmp_path):
    program = "import sys, countersign; print({'jwt', 'langgraph', 'agents'} & set(sys.modules))"
    assert owner.run_agent(tmp_path, "-c", program) == "set()\n"
