"""Tests `mcp` and `mcp-proxy` with the official Python client and real servers, set up as in the manual."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from httpx_sse import aconnect_sse
from mcp import Client, MCPError, StdioServerParameters

from mcp_helpers import MANUAL, TIMEOUT, Gate, exercise_server, for_each_protocol, json_of, text_of

pytestmark = pytest.mark.anyio

# The arguments of each server that the manual configures, by the server's name.
SERVER_ARGS = {
    name: server["args"]
    for block in re.findall(r"```json\n(.*?)```", MANUAL, re.DOTALL)
    for name, server in json.loads(block)["mcpServers"].items()
    if "args" in server
}


class Repository:
    """A git repository with one staged file, for the git MCP server to work on."""

    def __init__(self, path):
        self.path = str(path)
        self.git("init", "--quiet")
        self.git("config", "user.name", "bot")
        self.git("config", "user.email", "bot@example.com")
        self.git("commit", "--quiet", "--allow-empty", "--message", "start")
        self.stage("first")

    def git(self, *arguments):
        env = {"HOME": self.path, "PATH": os.environ["PATH"]}
        return subprocess.check_output(["git", *arguments], cwd=self.path, env=env, text=True)

    def stage(self, name):
        Path(self.path, name).write_text(name)
        self.git("add", name)

    def commit_count(self):
        """Counts the commits that `start_commit` has made."""
        return self.git("log", "--format=%s").split().count("change")

    def start_commit(self, client, **options):
        """Calls the commit tool in a background task, because the call may wait for approval."""
        call = client.call_tool("git_commit", {"repo_path": self.path, "message": "change"}, **options)
        return asyncio.create_task(call)


@pytest.fixture
def gate(node):
    return Gate(node)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


DEPLOY_CALL = {"action": "deploy", "arguments": {"build": 2**64 - 1}}


@for_each_protocol
async def test_an_operator_lists_pending_requests(gate, mode, version):
    for _ in range(2):
        await gate.submit(DEPLOY_CALL)

    async with (
        gate.client(SERVER_ARGS["approvals"], mode=mode) as client,
        gate.http(gate.node.api_key) as admin,
    ):
        assert client.protocol_version == version
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["memory_pending_list", "memory_pending_approve", "memory_pending_reject"]

        listed = await client.call_tool("memory_pending_list")
        assert text_of(listed) == (await admin.get("/pending")).text
        assert [row["payload"] for row in json_of(listed)["pending"]] == [DEPLOY_CALL["arguments"]] * 2
        assert json_of(await client.call_tool("memory_pending_list", {"limit": 1}))["count"] == 1


@for_each_protocol
async def test_an_operator_approves_and_rejects(gate, mode, version):
    first = await gate.submit(DEPLOY_CALL)
    second = await gate.submit(DEPLOY_CALL)
    votes = [
        ("memory_pending_reject", {"id": first, "reason": "Not today"}, "denied", "once"),
        ("memory_pending_approve", {"id": second, "remember": "session"}, "approved", "session"),
    ]

    async with (
        gate.client(SERVER_ARGS["approvals"], mode=mode) as client,
        gate.http(gate.agent_key) as agent,
        gate.http(gate.node.api_key) as admin,
        aconnect_sse(admin, "GET", "/approvals/stream") as stream,
    ):
        frames = stream.aiter_sse()
        for tool, arguments, status, remember in votes:
            reply = json_of(await client.call_tool(tool, arguments))
            assert (reply["status"], reply["remember"]) == (status, remember)
            frame = await anext(frames)
            assert frame.event == "approval_decided"
            assert (frame.json()["pending_id"], frame.json()["status"]) == (arguments["id"], status)

        assert (await agent.get(f"/approvals/{first}")).json()["reason"] == "Not today"
        denied = json_of(await client.call_tool("memory_pending_list", {"status": "denied"}))
        assert [row["id"] for row in denied["pending"]] == [first]


@for_each_protocol
async def test_an_operators_invalid_tool_call_gets_an_error(gate, mode, version):
    denied = await gate.submit(DEPLOY_CALL)
    gate.cli("approvals", "deny", denied)

    async with gate.client(SERVER_ARGS["approvals"], mode=mode) as client:
        for arguments, code in [({"id": denied}, "not_pending"), ({"id": "x"}, "invalid"), ({}, "invalid")]:
            result = await client.call_tool("memory_pending_approve", arguments)
            assert result.is_error
            assert json_of(result)["code"] == code
        with pytest.raises(MCPError, match="no tool is named"):
            await client.call_tool("memory_pending_forget")


@for_each_protocol
async def test_git_reads_freely_and_commits_once_for_each_approval(gate, repository, mode, version):
    async with gate.client(SERVER_ARGS["git"], mode=mode) as client:
        assert client.protocol_version == version
        assert "first" in text_of(await client.call_tool("git_status", {"repo_path": repository.path}))

        progress_messages = asyncio.Queue()

        async def on_progress(_progress, _total, message):
            progress_messages.put_nowait(message)

        commit = repository.start_commit(client, progress_callback=on_progress)
        [request] = await gate.wait_for_pending(1)
        assert (await asyncio.wait_for(progress_messages.get(), TIMEOUT)).endswith(f"?approval={request}")
        assert repository.commit_count() == 0
        gate.cli("approvals", "approve", request)
        assert not (await commit).is_error and repository.commit_count() == 1

        repository.stage("second")
        commits = [repository.start_commit(client), repository.start_commit(client)]
        approved, denied = await gate.wait_for_pending(2)
        gate.cli("approvals", "approve", approved)
        [finished], [waiting] = await asyncio.wait(commits, return_when=asyncio.FIRST_COMPLETED)
        assert not finished.result().is_error
        repository.stage("third")
        gate.cli("approvals", "deny", denied, "--reason", "One is enough")
        assert (await waiting).is_error and "One is enough" in text_of(waiting.result())
    assert repository.commit_count() == 2
    assert [request["outcome"]["state"] for request in gate.requests("consumed")] == ["succeeded"] * 3


async def test_a_retry_after_a_timeout_resumes_the_same_request(gate, repository):
    async with gate.client(["mcp-proxy", "--wait", "8s", *SERVER_ARGS["git"][1:]]) as client:
        # The first call hits the client's timeout, and the second the proxy's.
        with pytest.raises(MCPError, match="timed out"):
            await repository.start_commit(client, read_timeout_seconds=4)
        result = await repository.start_commit(client)
        [request] = await gate.wait_for_pending(1)
        assert result.is_error and "still pending" in text_of(result) and request in text_of(result)

        gate.cli("approvals", "approve", request)
        assert repository.commit_count() == 0
        assert not (await repository.start_commit(client)).is_error
    assert repository.commit_count() == 1
    assert [request["id"] for request in gate.requests("consumed")] == [request]


async def test_a_waiting_call_does_not_run_after_the_proxy_is_killed(gate, repository):
    async with gate.client(SERVER_ARGS["git"]) as client:
        commit = repository.start_commit(client)
        [request] = await gate.wait_for_pending(1)
        os.kill(int((gate.node.home / "pid").read_text()), signal.SIGKILL)
        with pytest.raises(MCPError):
            await commit
    gate.cli("approvals", "approve", request)
    gate.cli("approvals", "cancel", request)

    # A new proxy does not run the abandoned call either.
    async with gate.client(SERVER_ARGS["git"]) as client:
        assert "first" in text_of(await client.call_tool("git_status", {"repo_path": repository.path}))
    assert repository.commit_count() == 0


async def test_no_call_runs_after_the_node_is_killed(gate, repository):
    async with gate.client(["mcp-proxy", "--wait", "8s", *SERVER_ARGS["git"][1:]]) as client:
        commit = repository.start_commit(client)
        await gate.wait_for_pending(1)
        gate.node.process.kill()
        waited, fresh = await asyncio.gather(commit, repository.start_commit(client))
        assert waited.is_error and "not run" in text_of(waited)
        assert fresh.is_error and "no node answered" in text_of(fresh)
    assert repository.commit_count() == 0


@pytest.mark.filterwarnings("ignore:.*as of 2026-07-28")
async def test_server_everything_behaves_as_it_does_without_the_proxy(gate):
    gate.cli("policy", "set", "-", stdin='[[rule]]\nname = "all"\naction = "every.*"\neffect = "allow"')
    server = [shutil.which("mcp-server-everything"), "stdio"]
    unproxied = StdioServerParameters(command=server[0], args=server[1:])
    direct, _ = await exercise_server(lambda **options: Client(unproxied, mode="legacy", **options))

    proxy = ["mcp-proxy", "--name", "every", "--", *server]
    proxied, env = await exercise_server(lambda **options: gate.client(proxy, mode="legacy", **options))

    assert proxied == direct
    assert direct["sampling"] and direct["progress"] and direct["completion"].completion.values
    assert env["HOME"] == str(gate.node.home)
    assert not [name for name in env if name.startswith("COUNTERSIGN_")]
    assert len(gate.requests("consumed")) == 4
