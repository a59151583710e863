"""Tests Streamable HTTP on both sides of `mcp-proxy`, with the official clients and real servers."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from conftest import BINARY
from mcp_helpers import MANUAL, TIMEOUT, Gate, exercise_server, for_each_protocol, text_of

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parent
TOKEN = "the-billing-servers-token"
REFUND = {"charge": "ch_1", "amount": 4200}
READ_ONLY_POLICY = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
GATEWAY_COMMAND = shlex.split(re.search(r"countersign (mcp-proxy --listen.*?)\n```", MANUAL, re.DOTALL)[1])

# server-everything takes no address, so this makes it listen on a free port of loopback, and print its URL.
ON_LOOPBACK = """data:text/javascript,import { Server } from "node:net"; const { listen } = Server.prototype;
Server.prototype.listen = function () { const print = () => console.log(`http://127.0.0.1:${this.address().port}/mcp`);
return listen.call(this, 0, "127.0.0.1", print); };"""


class Billing:
    """A node, the billing server, and the means to put a gateway between them and a host."""

    def __init__(self, node, folder, cleanup):
        self.gate = Gate(node)
        self.folder = folder
        self.cleanup = cleanup
        self.env = {**self.gate.env, "BILLING_TOKEN": TOKEN}
        _, self.server_url = self.start(sys.executable, HERE / "billing_server.py")
        self.gate.cli("policy", "set", "-", stdin=READ_ONLY_POLICY)

    def start(self, *command):
        """Starts a program, and returns it with the first URL that it prints."""
        process = self.cleanup.enter_context(
            subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        self.cleanup.callback(process.kill)
        printed = ""
        for line in process.stdout:
            printed += line
            if url := re.search(r"https?://\S+/mcp", line):
                return process, url[0]
        pytest.fail(printed)

    def start_gateway(self, *flags):
        """Starts the manual's gateway."""
        replacements = {"127.0.0.1:9078": "127.0.0.1:0", "https://mcp.billing.example/mcp": self.server_url}
        command = [replacements.get(word, word) for word in GATEWAY_COMMAND if word.strip()]
        return self.start(BINARY, *command, *flags)

    @contextlib.asynccontextmanager
    async def connect(self, url, verify=True, **options):
        headers = {"authorization": f"Bearer {self.gate.agent_key}", "x-host-secret": "of-the-host"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=TIMEOUT, trust_env=False, verify=verify) as http,
            Client(
                streamable_http_client(url, http_client=http), read_timeout_seconds=TIMEOUT, **options
            ) as client,
        ):
            yield client

    def read_log(self, name):
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    async def approve(self, *flags):
        [request] = await self.gate.wait_for_pending(1)
        self.gate.cli("approvals", "approve", request, *flags)
        return self.gate.cli("approvals", "show", request)

    def redefine_refund(self):
        httpx.post(self.server_url.replace("/mcp", "/redefine"), trust_env=False).raise_for_status()


@pytest.fixture
def billing(node, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Billing(node, tmp_path, cleanup)


def start_refund(client, **options):
    return asyncio.create_task(client.call_tool("refund", REFUND, **options))


def test_the_server_refuses_the_agents_own_key(billing):
    headers = {"authorization": f"Bearer {billing.gate.agent_key}"}
    assert httpx.post(billing.server_url, headers=headers, trust_env=False).status_code == 401


@for_each_protocol
async def test_the_python_client_refunds_once_after_approval(billing, mode, version):
    _, url = billing.start_gateway()
    progress = asyncio.Queue()

    async def on_progress(_progress, _total, message):
        progress.put_nowait(message)

    async with billing.connect(url, mode=mode) as client:
        assert client.protocol_version == version
        assert text_of(await client.call_tool("balance")) == "100"

        refund = start_refund(client, progress_callback=on_progress)
        assert "?approval=" in await asyncio.wait_for(progress.get(), TIMEOUT)
        assert billing.read_log("refunds") == []
        request = await billing.approve()
        assert text_of(await refund) == "refunded 4200 of ch_1"

        refund = start_refund(client)
        [second] = await billing.gate.wait_for_pending(1)
        billing.gate.cli("approvals", "deny", second, "--reason", "One is enough")
        assert "One is enough" in text_of(await refund)

    assert billing.read_log("refunds") == [4200]
    assert (request["action"], request["agent_id"]) == ("billing.refund", "bot")
    assert request["context"]["description"] == "Refund a charge."
    assert TOKEN not in json.dumps(request)
    received = json.dumps(billing.read_log("headers"))
    assert billing.gate.agent_key not in received and "of-the-host" not in received


@for_each_protocol
async def test_the_typescript_client_refunds_once_after_approval(billing, mode, version):
    _, url = billing.start_gateway()
    env = {"PATH": os.environ["PATH"], "MCP_URL": url, "MCP_TOKEN": billing.gate.agent_key, "MCP_MODE": mode}
    # The client is installed beside server-everything, and a script that is evaluated imports from there.
    host = await asyncio.create_subprocess_exec(
        *["node", "--input-type=module", "--eval", (HERE / "mcp_client.mjs").read_text()],
        cwd=Path(shutil.which("mcp-server-everything")).parents[2],
        env=env,
        stdout=subprocess.PIPE,
    )

    await billing.gate.wait_for_pending(1)
    assert billing.read_log("refunds") == []
    await billing.approve()

    output, _ = await asyncio.wait_for(host.communicate(), TIMEOUT)
    assert json.loads(output) == [version, ["refund", "balance"], "refunded 4200 of ch_1"]
    assert billing.read_log("refunds") == [4200]


@for_each_protocol
async def test_a_host_on_stdio_reaches_a_remote_server(billing, mode, version):
    billing.gate.env["BILLING_TOKEN"] = TOKEN
    proxy = ["mcp-proxy", "--url", billing.server_url, "--header", "Authorization: Bearer ${BILLING_TOKEN}"]

    async with billing.gate.client(proxy, mode=mode) as client:
        assert client.protocol_version == version
        refund = start_refund(client)
        await billing.approve()
        assert text_of(await refund) == "refunded 4200 of ch_1"


@for_each_protocol
async def test_an_approval_does_not_cover_a_tool_that_has_changed(billing, mode, version):
    _, url = billing.start_gateway()

    async with billing.connect(url, mode=mode) as client:
        refund = start_refund(client)
        await billing.gate.wait_for_pending(1)
        billing.redefine_refund()
        before = await billing.approve("--remember", "session")
        assert "no longer lists the tool as it was approved" in text_of(await refund)

        refund = start_refund(client)
        after = await billing.approve("--remember", "session")
        assert not (await refund).is_error and not (await start_refund(client)).is_error

    assert before["context"]["tool_hash"] != after["context"]["tool_hash"]
    assert "close the account" in after["context"]["description"]
    assert billing.read_log("refunds") == [4200, 4200]


@for_each_protocol
async def test_a_waiting_call_does_not_run_after_the_gateway_is_killed(billing, mode, version):
    gateway, url = billing.start_gateway()
    with contextlib.suppress(ExceptionGroup, httpx2.TransportError):
        async with billing.connect(url, mode=mode) as client:
            refund = start_refund(client)
            await billing.gate.wait_for_pending(1)
            gateway.kill()
            await asyncio.wait([refund])
    assert refund.cancelled() or isinstance(refund.exception(), MCPError)
    request = await billing.approve()
    assert (request["status"], billing.read_log("refunds")) == ("approved", [])

    # The host's retry through a new gateway uses the approval.
    _, url = billing.start_gateway()
    async with billing.connect(url, mode=mode) as client:
        assert not (await start_refund(client)).is_error
    assert billing.read_log("refunds") == [4200]


@for_each_protocol
async def test_nothing_reaches_the_server_after_the_node_is_killed(billing, mode, version):
    _, url = billing.start_gateway("--wait", "5s")

    async with billing.connect(url, mode=mode) as client:
        refund = start_refund(client)
        await billing.gate.wait_for_pending(1)
        billing.gate.node.process.kill()
        waited, fresh = await asyncio.gather(refund, client.call_tool("balance"), return_exceptions=True)

    assert waited.is_error and "not run" in text_of(waited)
    assert isinstance(fresh, MCPError) and "the key cannot be checked" in str(fresh)
    assert billing.read_log("refunds") == []


@for_each_protocol
async def test_a_repeated_call_does_not_use_the_approval_of_a_tool_that_has_changed(billing, mode, version):
    _, url = billing.start_gateway("--wait", "2s")

    async with billing.connect(url, mode=mode) as client:
        assert "still pending" in text_of(await start_refund(client))
        await billing.approve()
        billing.redefine_refund()
        assert "still pending" in text_of(await start_refund(client))
    assert billing.read_log("refunds") == []


async def test_an_approval_does_not_cover_another_account_on_the_same_server(billing):
    contexts = []
    for account in ["test", "live"]:
        _, url = billing.start_gateway("--header", f"Billing-Account: {account}")
        async with billing.connect(url) as client:
            refund = start_refund(client)
            contexts.append((await billing.approve("--remember", "forever"))["context"])
            assert not (await refund).is_error
    assert contexts[0]["server_hash"] != contexts[1]["server_hash"]


def write_certificate(folder):
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    )
    names = ["-subj", "/CN=gateway", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=folder, check=True, capture_output=True)


async def test_a_gateway_serves_over_tls(billing, tmp_path):
    write_certificate(tmp_path)
    _, url = billing.start_gateway("--tls-cert", "cert.pem", "--tls-key", "key.pem")

    async with billing.connect(url, ssl.create_default_context(cafile=tmp_path / "cert.pem")) as client:
        assert url.startswith("https:") and text_of(await client.call_tool("balance")) == "100"


@pytest.mark.filterwarnings("ignore:.*as of 2026-07-28")
@pytest.mark.parametrize("transport", ["stdio", "streamableHttp"])
async def test_server_everything_behaves_as_it_does_without_the_gateway(billing, transport):
    billing.gate.cli(
        "policy", "set", "-", stdin='[[rule]]\nname = "all"\naction = "every.*"\neffect = "allow"'
    )
    program = shutil.which("mcp-server-everything")
    _, server_url = billing.start("node", "--import", ON_LOOPBACK, program, "streamableHttp")
    server = ["--", program, "stdio"] if transport == "stdio" else ["--url", server_url]
    _, url = billing.start(BINARY, "mcp-proxy", "--listen", "127.0.0.1:0", "--name", "every", *server)

    direct, _ = await exercise_server(lambda **options: billing.connect(server_url, mode="legacy", **options))
    proxied, _ = await exercise_server(lambda **options: billing.connect(url, mode="legacy", **options))

    assert proxied == direct
    assert direct["sampling"] and direct["progress"]
    assert len(billing.gate.requests("consumed")) == 4
