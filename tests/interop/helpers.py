"""Helpers that the tests share: signed API calls, the command line, and Python agents as subprocesses."""

import hashlib
import hmac
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx

from conftest import BINARY

# Seconds that a test waits for anything before it fails.
TIMEOUT = 180


class Signer:
    """Signs API calls with an HMAC secret."""

    def __init__(self, secret):
        self.key = hashlib.sha256(secret.encode()).digest()
        self.signed_messages = set()

    def headers(self, method, target, body):
        # The node accepts each signature once, so a repeated API call needs a later timestamp.
        timestamp = int(time.time())
        while True:
            message = f"{timestamp}.{method}.{target}.".encode() + body
            if message not in self.signed_messages:
                break
            timestamp += 1
        self.signed_messages.add(message)

        mac = hmac.new(self.key, message, "sha256").hexdigest()
        return {"X-AI-Memory-Timestamp": str(timestamp), "X-AI-Memory-Signature": f"sha256={mac}"}


class AdminClient:
    """Calls a node's API as its `admin`. Each method raises if the node returns an error."""

    def __init__(self, node):
        self.url = node.url
        self.signer = Signer(node.secret)
        self.http = httpx.Client(
            base_url=f"{node.url}/api/v1",
            headers={"X-API-Key": node.api_key},
            timeout=TIMEOUT,
            trust_env=False,
        )

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def post(self, path, body, headers=None):
        return self.http.post(path, json=body, headers=headers).raise_for_status().json()

    def send_signed(self, method, path, body, target=None):
        text = body if isinstance(body, str) else json.dumps(body)
        content = text.encode()
        headers = self.signer.headers(method, target or f"/api/v1{path}", content)
        return self.http.request(method, path, content=content, headers=headers).raise_for_status().json()

    def requests(self):
        """Returns every request in full, oldest first."""
        rows = self.get("/approvals?order=oldest")["requests"]
        return [self.get(f"/approvals/{row['id']}") for row in rows]

    def vote(self, request_id, decision="approve", **fields):
        return self.send_signed(
            "POST", f"/approvals/{request_id}", {"decision": decision, **fields}, request_id
        )


class Owner(AdminClient):
    """An `AdminClient` that has set up the agent `billing-bot`, and a policy that allows `tool.lookup*`."""

    def __init__(self, node):
        super().__init__(node)
        self.send_signed(
            "PUT", "/policy", '[[rule]]\nname = "reads"\naction = "tool.lookup*"\neffect = "allow"'
        )
        self.send_signed("PUT", "/principals/billing-bot", {"roles": ["agent"], "acts_as": ["r\u00e9*"]})
        self.agent_key = self.send_signed("POST", "/principals/billing-bot/credentials", {})["api_key"]

    def start_agent(self, home, *arguments, **variables):
        """Starts Python with the agent's key. The frameworks' tracing is off, so they contact no service."""
        env = {
            **{name: value for name, value in os.environ.items() if name.startswith("PYTHON")},
            "HOME": str(home),
            "PYTHONPATH": str(Path(__file__).parent),
            "COUNTERSIGN_URL": self.url,
            "COUNTERSIGN_API_KEY": self.agent_key,
            "LANGSMITH_TRACING": "false",
            "OPENAI_AGENTS_DISABLE_TRACING": "true",
            **variables,
        }
        return subprocess.Popen(
            [sys.executable, *arguments], cwd=home, env=env, stdout=subprocess.PIPE, text=True
        )

    def run_agent(self, home, *arguments, **variables):
        """Like `start_agent`, but waits for the process and returns its output."""
        return wait_for_output(self.start_agent(home, *arguments, **variables))


def wait_for_output(process):
    """Waits for `process`, asserts that it succeeded, and returns what it printed."""
    with process:
        try:
            stdout, _ = process.communicate(timeout=TIMEOUT)
        finally:
            process.kill()
    assert process.returncode == 0, stdout
    return stdout


def run_cli(node, *arguments, stdin=""):
    """Runs `countersign ARGUMENTS` as the node's `admin`, and returns what it printed."""
    env = {
        "HOME": node.home,
        "COUNTERSIGN_URL": node.url,
        "COUNTERSIGN_API_KEY": node.api_key,
        "COUNTERSIGN_SECRET": node.secret,
    }
    return subprocess.check_output([BINARY, *arguments], env=env, input=stdin, text=True)
