"""What the tests of the MCP proxy and of the gateway share."""

import asyncio
import json
import os
import re
from pathlib import Path

import httpx
import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from conftest import BINARY
from helpers import run_cli

MANUAL = (Path(__file__).parents[2] / "docs/mcp.md").read_text()
POLICY = re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
for_each_protocol = pytest.mark.parametrize(
    ("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")]
)
TIMEOUT = 120


class Gate:
    """A node with the manual's policy, an agent's key, and the profile `operator`."""

    def __init__(self, node):
        self.node = node
        self.env = {"HOME": str(node.home), "PATH": os.environ["PATH"], "COUNTERSIGN_URL": node.url}
        self.cli("policy", "set", "-", stdin=POLICY)
        self.cli("principals", "set", "bot", "--roles", "agent")
        self.agent_key = self.cli("principals", "issue", "bot")["api_key"]
        self.cli("login", "--no-passphrase", "--profile", "operator", self.invite_link())

    def cli(self, *arguments, stdin=""):
        """Runs a command as `admin`, and returns its JSON output."""
        return json.loads(run_cli(self.node, "--json", *arguments, stdin=stdin))

    def http(self, api_key):
        return httpx.AsyncClient(
            base_url=f"{self.node.url}/api/v1",
            headers={"x-api-key": api_key},
            timeout=TIMEOUT,
            trust_env=False,
        )

    async def submit(self, body):
        """Submits a call as the agent, and returns the request's id."""
        async with self.http(self.agent_key) as agent:
            response = await agent.post("/approvals", json=body)
        return response.json()["id"]

    def invite_link(self):
        code = self.cli("principals", "invite", "admin")["code"]
        return f"{self.node.url}/w/default/console/#invite={code}"

    def client(self, args, **options):
        """Returns an MCP client of `countersign ARGS`. That process's id is written to the file `pid`."""
        args = ["-c", 'echo $$ >"$HOME/pid"; exec "$@"', "sh", str(BINARY), *args]
        env = {**self.env, "COUNTERSIGN_API_KEY": self.agent_key}
        server = StdioServerParameters(command="sh", args=args, env=env)
        return Client(server, read_timeout_seconds=TIMEOUT, **options)

    def requests(self, status):
        return self.cli("approvals", "list", "--status", status, "--order", "oldest")["requests"]

    async def wait_for_pending(self, count):
        """Waits until exactly `count` requests are pending, and returns their ids."""
        async with asyncio.timeout(TIMEOUT):
            while len(requests := self.requests("pending")) != count:
                await asyncio.sleep(0.1)
        return [request["id"] for request in requests]


def text_of(result):
    return result.content[0].text


def json_of(result):
    return json.loads(text_of(result))


async def exercise_server(connect):
    """Uses every feature of server-everything. Returns what the client saw, and the server's environment."""
    seen = {}
    roots_asked = asyncio.Event()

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
        await asyncio.wait_for(roots_asked.wait(), TIMEOUT)
        seen["handshake"] = (client.protocol_version, client.server_info, client.server_capabilities)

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
        return seen, json.loads(text_of(await client.call_tool("get-env")))
