"""Tests a node with the official A2A client, and checks its receipts with PyJWT."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import jwt
import pytest
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_data_part
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskState,
)
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import ParseDict

from helpers import run_cli

MANUAL = Path(__file__).parents[2] / "docs" / "a2a.md"
CALL = {"action": "stripe.refund", "arguments": {"amount": 4200, "rate": 0.5, "note": "caf\u00e9\u2028\n"}}


@pytest.fixture
def agent_key(node):
    run_cli(node, "principals", "set", "bot", "--roles", "agent")
    return json.loads(run_cli(node, "principals", "issue", "bot", "--json"))["api_key"]


def run_with_client(node, agent_key, scenario, **config):
    """Connects an A2A client to `node`, and runs the coroutine function `scenario` with it."""

    async def run():
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {agent_key}"}, timeout=90) as http:
            await scenario(await create_client(node.url, ClientConfig(httpx_client=http, **config)))

    asyncio.run(asyncio.wait_for(run(), 120))


def send_message(client, message_id, data, **fields):
    message = Message(message_id=message_id, role=Role.ROLE_USER, parts=[new_data_part(data)], **fields)
    return client.send_message(SendMessageRequest(message=message))


def verified_claims(node, artifact):
    """Verifies the receipt in `artifact`, and returns its claims."""
    keys = jwt.PyJWKSet.from_dict(httpx.get(f"{node.url}/api/v1/tenants/default/jwks.json").json())
    receipt = artifact.parts[0].data.struct_value["receipt"]
    return jwt.decode(receipt, keys.keys[0], algorithms=["EdDSA"], audience="execute", issuer="default")


def fetch_card(node):
    # `ParseDict` rejects any field that the protocol does not define.
    return ParseDict(httpx.get(f"{node.url}/.well-known/agent-card.json").json(), AgentCard())


def test_the_card_has_the_protocols_fields_and_no_others(node):
    validate_proto_required_fields(fetch_card(node))


def test_a_task_has_the_protocols_fields_and_no_others(node, agent_key):
    card = fetch_card(node)
    run_cli(node, "policy", "set", "-", stdin='[default]\neffect = "allow"')
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"data": {**CALL, "attempt": "a1"}}]}
    reply = httpx.post(
        card.supported_interfaces[0].url,
        headers={
            card.security_schemes["apiKey"].api_key_security_scheme.name: agent_key,
            "A2A-Version": "1.0",
        },
        json={"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}},
    )

    task = ParseDict(reply.json()["result"]["task"], Task())
    validate_proto_required_fields(task)
    assert verified_claims(node, task.artifacts[0])["jti"] == task.id


def test_a_stream_follows_a_task_to_a_receipt_that_verifies(node, agent_key):
    async def scenario(client):
        events = send_message(client, "m1", {**CALL, "ttl": 600, "attempt": "a1"}, context_id="run-7")
        task = (await anext(events)).task
        assert (task.status.state, task.context_id) == (TaskState.TASK_STATE_WORKING, "run-7")
        request = json.loads(run_cli(node, "approvals", "show", task.id, "--json"))
        assert (request["arguments"], request["session"]) == (CALL["arguments"], "run-7")

        run_cli(node, "approvals", "approve", task.id)
        released, final = [event async for event in events]
        assert final.status_update.status.state == TaskState.TASK_STATE_COMPLETED
        claims = verified_claims(node, released.artifact_update.artifact)
        assert (claims["jti"], claims["digest"]) == (task.id, request["digest"])
        assert (claims["sub"], claims["approvers"]) == ("bot", ["admin"])

        fetched = await client.get_task(GetTaskRequest(id=task.id))
        assert (fetched.status.state, len(fetched.artifacts)) == (TaskState.TASK_STATE_COMPLETED, 0)

    run_with_client(node, agent_key, scenario)


def test_a_polling_client_takes_its_receipt_with_a_second_message(node, agent_key):
    async def scenario(client):
        [submitted] = [event.task async for event in send_message(client, "m1", CALL)]
        run_cli(node, "approvals", "approve", submitted.id)
        task = await client.get_task(GetTaskRequest(id=submitted.id))
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED

        same_task = {"task_id": task.id, "context_id": task.context_id}
        [completed] = [
            event.task async for event in send_message(client, "m2", {**CALL, "attempt": "a1"}, **same_task)
        ]
        assert verified_claims(node, completed.artifacts[0])["attempt"] == "a1"
        with pytest.raises(errors.UnsupportedOperationError) as refused:
            await anext(send_message(client, "m3", {**CALL, "attempt": "a2"}, **same_task))
        assert refused.value.data == {"code": "already_consumed"}

    run_with_client(node, agent_key, scenario, streaming=False, polling=True)


def test_a_subscriber_sees_a_denial(node, agent_key):
    async def scenario(client):
        events = send_message(client, "m1", CALL)
        task = (await anext(events)).task
        await events.aclose()
        subscription = client.subscribe(SubscribeToTaskRequest(id=task.id))
        assert (await anext(subscription)).task == task
        run_cli(node, "approvals", "deny", task.id, "--reason", "too much")
        [status] = [event.status_update.status async for event in subscription]
        assert status.state == TaskState.TASK_STATE_REJECTED
        assert "too much" in status.message.parts[0].text

    run_with_client(node, agent_key, scenario)


def test_a_cancelled_task_ends_its_stream_and_cannot_be_used_again(node, agent_key):
    async def scenario(client):
        events = send_message(client, "m2", CALL)
        task = (await anext(events)).task
        cancelled = await client.cancel_task(CancelTaskRequest(id=task.id))
        assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
        assert [event.status_update.status async for event in events] == [cancelled.status]

        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=task.id))
        with pytest.raises(errors.UnsupportedOperationError):
            await anext(client.subscribe(SubscribeToTaskRequest(id=task.id)))

    run_with_client(node, agent_key, scenario)


def test_an_unknown_task_is_not_found(node, agent_key):
    async def scenario(client):
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(GetTaskRequest(id="absent"))

    run_with_client(node, agent_key, scenario)


@pytest.mark.parametrize(
    ("effect", "decision", "status", "last_line"),
    [
        ("ask", "approve", 0, "stripe.refund was approved by admin"),
        ("ask", "deny", 1, "The request is denied."),
        ("allow", None, 0, "stripe.refund was approved by"),
    ],
)
def test_the_manuals_example_runs(node, agent_key, effect, decision, status, last_line):
    run_cli(node, "policy", "set", "-", stdin=f'[default]\neffect = "{effect}"')
    [example] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    environment = {"COUNTERSIGN_URL": node.url, "COUNTERSIGN_API_KEY": agent_key}
    command = [sys.executable, "-c", example]
    agent = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
    try:
        if decision:
            request_id = agent.stdout.readline().strip().split("approval=")[1]
            run_cli(node, "approvals", decision, request_id)
        output, _ = agent.communicate(timeout=120)
    finally:
        agent.kill()
    assert (agent.returncode, output.splitlines()[-1]) == (status, last_line)


def test_tasks_are_listed_by_context_status_and_time_in_pages(node, agent_key):
    async def scenario(client):
        ids = []
        for number, context in enumerate(["run-1", "run-2", "run-1"]):
            ids.append((await anext(send_message(client, f"m{number}", CALL, context_id=context))).task.id)
        cancelled = await client.cancel_task(CancelTaskRequest(id=ids[0]))

        async def listed(**filters):
            return [task.id for task in (await client.list_tasks(ListTasksRequest(**filters))).tasks]

        first = await client.list_tasks(ListTasksRequest(page_size=2))
        assert ([task.id for task in first.tasks], first.total_size) == ([ids[2], ids[1]], 3)
        assert await listed(page_token=first.next_page_token) == [ids[0]]
        assert await listed(context_id="run-1") == [ids[2], ids[0]]
        assert await listed(status=TaskState.TASK_STATE_CANCELED) == [ids[0]]
        assert await listed(status=TaskState.TASK_STATE_AUTH_REQUIRED) == []
        recent = await listed(status_timestamp_after=cancelled.status.timestamp)
        assert ids[0] in recent and ids[1] not in recent

    run_with_client(node, agent_key, scenario)
