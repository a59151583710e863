"""The official A2A client against a node, with its receipts checked by PyJWT."""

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

from conftest import BINARY

MANUAL = Path(__file__).parents[2] / "docs" / "a2a.md"
CALL = {"action": "stripe.refund", "arguments": {"amount": 4200, "rate": 0.5, "note": "caf\u00e9\u2028\n"}}


def as_admin(node, *words, stdin=""):
    environment = {
        "HOME": node.home,
        "COUNTERSIGN_URL": node.url,
        "COUNTERSIGN_API_KEY": node.api_key,
        "COUNTERSIGN_SECRET": node.secret,
    }
    return subprocess.check_output([BINARY, *words], env=environment, input=stdin, text=True)


@pytest.fixture
def key(node):
    as_admin(node, "principals", "set", "bot", "--roles", "agent")
    return json.loads(as_admin(node, "principals", "issue", "bot", "--json"))["api_key"]


def converse(node, key, talk, **config):
    async def run():
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=90) as http:
            await talk(await create_client(node.url, ClientConfig(httpx_client=http, **config)))

    asyncio.run(asyncio.wait_for(run(), 120))


def send(client, message_id, data, **fields):
    message = Message(message_id=message_id, role=Role.ROLE_USER, parts=[new_data_part(data)], **fields)
    return client.send_message(SendMessageRequest(message=message))


def claims_of(node, artifact):
    keys = jwt.PyJWKSet.from_dict(httpx.get(f"{node.url}/api/v1/tenants/default/jwks.json").json())
    receipt = artifact.parts[0].data.struct_value["receipt"]
    return jwt.decode(receipt, keys.keys[0], algorithms=["EdDSA"], audience="execute", issuer="default")


def test_the_card_and_a_task_have_the_protocols_fields_and_no_others(node, key):
    card = ParseDict(httpx.get(f"{node.url}/.well-known/agent-card.json").json(), AgentCard())
    validate_proto_required_fields(card)
    as_admin(node, "policy", "set", "-", stdin='[default]\neffect = "allow"')
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"data": {**CALL, "attempt": "a1"}}]}
    reply = httpx.post(
        card.supported_interfaces[0].url,
        headers={card.security_schemes["apiKey"].api_key_security_scheme.name: key, "A2A-Version": "1.0"},
        json={"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}},
    )
    task = ParseDict(reply.json()["result"]["task"], Task())
    validate_proto_required_fields(task)
    assert claims_of(node, task.artifacts[0])["jti"] == task.id


def test_a_stream_follows_a_task_to_a_receipt_that_verifies(node, key):
    async def talk(client):
        events = send(client, "m1", {**CALL, "ttl": 600, "attempt": "a1"}, context_id="run-7")
        task = (await anext(events)).task
        assert (task.status.state, task.context_id) == (TaskState.TASK_STATE_WORKING, "run-7")
        request = json.loads(as_admin(node, "approvals", "show", task.id, "--json"))
        assert (request["arguments"], request["session"]) == (CALL["arguments"], "run-7")

        as_admin(node, "approvals", "approve", task.id)
        released, ended = [event async for event in events]
        assert ended.status_update.status.state == TaskState.TASK_STATE_COMPLETED
        claims = claims_of(node, released.artifact_update.artifact)
        assert (claims["jti"], claims["digest"]) == (task.id, request["digest"])
        assert (claims["sub"], claims["approvers"]) == ("bot", ["admin"])

        read = await client.get_task(GetTaskRequest(id=task.id))
        assert (read.status.state, len(read.artifacts)) == (TaskState.TASK_STATE_COMPLETED, 0)

    converse(node, key, talk)


def test_a_polling_client_takes_its_receipt_with_a_second_message(node, key):
    async def talk(client):
        [asked] = [event.task async for event in send(client, "m1", CALL)]
        as_admin(node, "approvals", "approve", asked.id)
        task = await client.get_task(GetTaskRequest(id=asked.id))
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED

        same = {"task_id": task.id, "context_id": task.context_id}
        [done] = [event.task async for event in send(client, "m2", {**CALL, "attempt": "a1"}, **same)]
        assert claims_of(node, done.artifacts[0])["attempt"] == "a1"
        with pytest.raises(errors.UnsupportedOperationError) as refused:
            await anext(send(client, "m3", {**CALL, "attempt": "a2"}, **same))
        assert refused.value.data == {"code": "already_consumed"}

    converse(node, key, talk, streaming=False, polling=True)


def test_a_subscriber_sees_a_denial_and_a_cancellation(node, key):
    async def talk(client):
        asking = send(client, "m1", CALL)
        task = (await anext(asking)).task
        await asking.aclose()
        watching = client.subscribe(SubscribeToTaskRequest(id=task.id))
        assert (await anext(watching)).task == task
        as_admin(node, "approvals", "deny", task.id, "--reason", "too much")
        [status] = [event.status_update.status async for event in watching]
        assert status.state == TaskState.TASK_STATE_REJECTED
        assert "too much" in status.message.parts[0].text

        asking = send(client, "m2", CALL)
        task = (await anext(asking)).task
        cancelled = await client.cancel_task(CancelTaskRequest(id=task.id))
        assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
        assert [event.status_update.status async for event in asking] == [cancelled.status]

        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=task.id))
        with pytest.raises(errors.UnsupportedOperationError):
            await anext(client.subscribe(SubscribeToTaskRequest(id=task.id)))
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(GetTaskRequest(id="absent"))

    converse(node, key, talk)


@pytest.mark.parametrize(
    ("effect", "decision", "status", "last_line"),
    [
        ("ask", "approve", 0, "stripe.refund was approved by admin"),
        ("ask", "deny", 1, "The request is denied."),
        ("allow", None, 0, "stripe.refund was approved by"),
    ],
)
def test_the_manuals_example_runs(node, key, effect, decision, status, last_line):
    as_admin(node, "policy", "set", "-", stdin=f'[default]\neffect = "{effect}"')
    [example] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    environment = {"COUNTERSIGN_URL": node.url, "COUNTERSIGN_API_KEY": key}
    command = [sys.executable, "-c", example]
    agent = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
    try:
        if decision:
            as_admin(node, "approvals", decision, agent.stdout.readline().strip().split("approval=")[1])
        output, _ = agent.communicate(timeout=120)
    finally:
        agent.kill()
    assert (agent.returncode, output.splitlines()[-1]) == (status, last_line)
