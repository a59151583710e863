"""`mcp` and `mcp-proxy`, between the official Python client and real servers, set up as in the manual."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import httpx
import pytest
from httpx_sse import aconnect_sse
from mcp import Client, MCPError, StdioServerParameters, types

from conftest import BINARY

pytestmark = pytest.mark.anyio

MANUAL = (Path(__file__).parents[2] / "docs/mcp.md").read_text()
POLICY = re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
SERVERS = {
    name: server["args"]
    for block in re.findall(r"```json\n(.*?)```", MANUAL, re.DOTALL)
    for name, server in json.loads(block)["mcpServers"].items()
}
PROTOCOLS = pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
DEADLINE = 120


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Gate:
    """A node with the manual's policy, an agent's key, and the profile `operator`."""

    def __init__(self, node):
        self.node = node
        self.env = {"HOME": str(node.home), "PATH": os.environ["PATH"], "COUNTERSIGN_URL": node.url}
        self.admin("policy", "set", "-", input=POLICY)
        self.admin("principals", "set", "bot", "--roles", "agent")
        self.agent_key = self.admin("principals", "issue", "bot")["api_key"]
        self.admin("login", "--no-passphrase", "--profile", "operator", self.invite())

    def admin(self, *words, **more):
        env = {**self.env, "COUNTERSIGN_API_KEY": self.node.api_key, "COUNTERSIGN_SECRET": self.node.secret}
        return json.loads(subprocess.check_output([BINARY, "--json", *words], env=env, text=True, **more))

    def invite(self):
        code = self.admin("principals", "invite", "admin")["code"]
        return f"{self.node.url}/w/default/console/#invite={code}"

    def client(self, args, **more):
        """A client of `countersign ARGS`, which first writes its process id to the file `pid`."""
        args = ["-c", 'echo $$ >"$HOME/pid"; exec "$@"', "sh", str(BINARY), *args]
        env = {**self.env, "COUNTERSIGN_API_KEY": self.agent_key}
        server = StdioServerParameters(command="sh", args=args, env=env)
        return Client(server, read_timeout_seconds=DEADLINE, **more)

    def requests(self, status):
        return self.admin("approvals", "list", "--status", status, "--order", "oldest")["requests"]

    async def pending(self, count):
        async with asyncio.timeout(DEADLINE):
            while len(requests := self.requests("pending")) != count:
                await asyncio.sleep(0.1)
        return [request["id"] for request in requests]


class Repository:
    def __init__(self, path):
        self.path = str(path)
        self.git("init", "--quiet")
        self.git("config", "user.name", "bot")
        self.git("config", "user.email", "bot@example.com")
        self.git("commit", "--quiet", "--allow-empty", "--message", "start")
        self.stage("first")

    def git(self, *words):
        env = {"HOME": self.path, "PATH": os.environ["PATH"]}
        return subprocess.check_output(["git", *words], cwd=self.path, env=env, text=True)

    def stage(self, name):
        Path(self.path, name).write_text(name)
        self.git("add", name)

    def commits(self):
        return self.git("log", "--format=%s").split().count("change")

    def commit(self, client, **more):
        call = client.call_tool("git_commit", {"repo_path": self.path, "message": "change"}, **more)
        return asyncio.create_task(call)


@pytest.fixture
def gate(node):
    return Gate(node)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def text(result):
    return result.content[0].text


@PROTOCOLS
async def test_an_operator_lists_approves_and_rejects(gate, mode, version):
    def http(key):
        url = f"{gate.node.url}/api/v1"
        return httpx.AsyncClient(base_url=url, headers={"x-api-key": key}, timeout=DEADLINE, trust_env=False)

    async with (
        gate.client(SERVERS["approvals"], mode=mode) as client,
        http(gate.agent_key) as agent,
        http(gate.node.api_key) as admin,
    ):
        assert client.protocol_version == version
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["memory_pending_list", "memory_pending_approve", "memory_pending_reject"]

        body = {"action": "deploy", "arguments": {"build": 2**64 - 1}}
        first, second = [(await agent.post("/approvals", json=body)).json()["id"] for _ in range(2)]
        listed = text(await client.call_tool("memory_pending_list"))
        assert listed == (await admin.get("/pending")).text
        assert [row["payload"] for row in json.loads(listed)["pending"]] == [body["arguments"]] * 2
        assert json.loads(text(await client.call_tool("memory_pending_list", {"limit": 1})))["count"] == 1

        async with aconnect_sse(admin, "GET", "/approvals/stream") as stream:
            frames = stream.aiter_sse()
            for tool, arguments, status, remember in [
                ("memory_pending_reject", {"id": first, "reason": "Not today"}, "denied", "once"),
                ("memory_pending_approve", {"id": second, "remember": "session"}, "approved", "session"),
            ]:
                reply = json.loads(text(await client.call_tool(tool, arguments)))
                assert (reply["status"], reply["remember"]) == (status, remember)
                frame = await anext(frames)
                assert frame.event == "approval_decided"
                assert (frame.json()["pending_id"], frame.json()["status"]) == (arguments["id"], status)
        assert (await agent.get(f"/approvals/{first}")).json()["reason"] == "Not today"
        denied = json.loads(text(await client.call_tool("memory_pending_list", {"status": "denied"})))
        assert [row["id"] for row in denied["pending"]] == [first]

        for arguments, code in [({"id": first}, "not_pending"), ({"id": "x"}, "invalid"), ({}, "invalid")]:
            result = await client.call_tool("memory_pending_approve", arguments)
            assert result.is_error and json.loads(text(result))["code"] == code
        with pytest.raises(MCPError, match="no tool is named"):
            await client.call_tool("memory_pending_forget")


@PROTOCOLS
async def test_git_reads_freely_and_commits_once_for_each_approval(gate, repository, mode, version):
    async with gate.client(SERVERS["git"], mode=mode) as client:
        assert client.protocol_version == version
        assert "first" in text(await client.call_tool("git_status", {"repo_path": repository.path}))

        notices = asyncio.Queue()

        async def on_progress(_progress, _total, message):
            notices.put_nowait(message)

        commit = repository.commit(client, progress_callback=on_progress)
        [request] = await gate.pending(1)
        assert (await asyncio.wait_for(notices.get(), DEADLINE)).endswith(f"?approval={request}")
        assert repository.commits() == 0
        gate.admin("approvals", "approve", request)
        assert not (await commit).is_error and repository.commits() == 1

        repository.stage("second")
        commits = [repository.commit(client), repository.commit(client)]
        approved, denied = await gate.pending(2)
        gate.admin("approvals", "approve", approved)
        [ran], [waiting] = await asyncio.wait(commits, return_when=asyncio.FIRST_COMPLETED)
        assert not ran.result().is_error
        repository.stage("third")
        gate.admin("approvals", "deny", denied, "--reason", "One is enough")
        assert (await waiting).is_error and "One is enough" in text(waiting.result())
    assert repository.commits() == 2
    assert [request["outcome"]["state"] for request in gate.requests("consumed")] == ["succeeded"] * 3


async def test_an_approval_after_a_timeout_is_picked_up_by_the_retry(gate, repository):
    async with gate.client(["mcp-proxy", "--wait", "8s", *SERVERS["git"][1:]]) as client:
        # First the client gives up, and then the proxy.
        with pytest.raises(MCPError, match="timed out"):
            await repository.commit(client, read_timeout_seconds=4)
        result = await repository.commit(client)
        [request] = await gate.pending(1)
        assert result.is_error and "still pending" in text(result) and request in text(result)

        gate.admin("approvals", "approve", request)
        assert repository.commits() == 0
        assert not (await repository.commit(client)).is_error
    assert repository.commits() == 1
    assert [request["id"] for request in gate.requests("consumed")] == [request]


async def test_killing_the_proxy_or_the_node_runs_nothing_unapproved(gate, repository):
    async with gate.client(SERVERS["git"]) as client:
        commit = repository.commit(client)
        [request] = await gate.pending(1)
        os.kill(int((gate.node.home / "pid").read_text()), signal.SIGKILL)
        with pytest.raises(MCPError):
            await commit
    gate.admin("approvals", "approve", request)
    gate.admin("approvals", "cancel", request)

    async with gate.client(["mcp-proxy", "--wait", "8s", *SERVERS["git"][1:]]) as client:
        commit = repository.commit(client)
        await gate.pending(1)
        gate.node.process.kill()
        waited, fresh = await asyncio.gather(commit, repository.commit(client))
        assert waited.is_error and "not run" in text(waited)
        assert fresh.is_error and "no node answered" in text(fresh)
    assert repository.commits() == 0


async def explore(connect):
    """All that a client sees of server-everything, with the requests that the server makes of it."""
    seen, roots_asked = {}, asyncio.Event()

    async def roots(_context):
        roots_asked.set()
        return types.ListRootsResult(roots=[types.Root(uri="file:///src")])

    async def sample(_context, params):
        seen["sampling"] = params.messages
        content = types.TextContent(type="text", text="sampled")
        return types.CreateMessageResult(role="assistant", content=content, model="scripted")

    async def on_progress(progress, total, _message):
        seen.setdefault("progress", []).append((progress, total))

    async with connect(list_roots_callback=roots, sampling_callback=sample) as client:
        await asyncio.wait_for(roots_asked.wait(), DEADLINE)
        seen["hello"] = (client.protocol_version, client.server_info, client.server_capabilities)
        seen["tools"] = await client.list_tools()
        seen["prompts"] = await client.list_prompts()
        seen["prompt"] = await client.get_prompt("args-prompt", {"city": "Zürich"})
        seen["templates"] = await client.list_resource_templates()
        seen["resources"] = await client.list_resources()
        uri = seen["resources"].resources[0].uri
        seen["resource"] = await client.read_resource(uri)
        prompt = types.PromptReference(type="ref/prompt", name="completable-prompt")
        seen["completion"] = await client.complete(prompt, {"name": "department", "value": "E"})
        seen["empty"] = [
            await client.send_ping(),
            await client.set_logging_level("error"),
            await client.subscribe_resource(uri),
            await client.unsubscribe_resource(uri),
        ]
        with pytest.raises(MCPError) as error:
            await client.get_prompt("absent")
        seen["error"] = error.value.error

        seen["image"] = await client.call_tool("get-tiny-image")
        seen["sampled"] = await client.call_tool("trigger-sampling-request", {"prompt": "hello"})
        slow = {"duration": 0.2, "steps": 2}
        seen["slow"] = await client.call_tool("trigger-long-running-operation", slow, None, on_progress)
        return seen, json.loads(text(await client.call_tool("get-env")))


@pytest.mark.filterwarnings("ignore:.*as of 2026-07-28")
async def test_server_everything_behaves_as_it_does_without_the_proxy(gate):
    gate.admin("policy", "set", "-", input='[[rule]]\nname = "all"\naction = "every.*"\neffect = "allow"')
    server = [shutil.which("mcp-server-everything"), "stdio"]
    alone = StdioServerParameters(command=server[0], args=server[1:])
    direct, _ = await explore(lambda **more: Client(alone, mode="legacy", **more))
    proxy = ["mcp-proxy", "--name", "every", "--", *server]
    proxied, env = await explore(lambda **more: gate.client(proxy, mode="legacy", **more))

    assert proxied == direct
    assert direct["sampling"] and direct["progress"] and direct["completion"].completion.values
    assert env["HOME"] == str(gate.node.home)
    assert not [name for name in env if name.startswith("COUNTERSIGN_")]
    assert len(gate.requests("consumed")) == 4
