"""The other side of a Python agent: an owner who decides over plain HTTP, and the agent's environment."""

import hashlib
import hmac
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx

PATIENCE = 180


class Signer:
    """Signs with an HMAC secret, and never makes one signature twice."""

    def __init__(self, secret):
        self.key, self.made = hashlib.sha256(secret.encode()).digest(), set()

    def headers(self, method, target, body):
        now = int(time.time())
        while (message := f"{now}.{method}.{target}.".encode() + body) in self.made:
            now += 1
        self.made.add(message)
        mac = hmac.new(self.key, message, "sha256").hexdigest()
        return {"X-AI-Memory-Timestamp": str(now), "X-AI-Memory-Signature": f"sha256={mac}"}


class Owner:
    """The node's `admin`, with an agent `billing-bot` whose lookups policy allows."""

    def __init__(self, node):
        self.url, self.signer = node.url, Signer(node.secret)
        self.http = httpx.Client(
            base_url=f"{node.url}/api/v1",
            headers={"X-API-Key": node.api_key},
            timeout=PATIENCE,
            trust_env=False,
        )
        self.signed("PUT", "/policy", '[[rule]]\nname = "reads"\naction = "tool.lookup*"\neffect = "allow"')
        self.signed("PUT", "/principals/billing-bot", {"roles": ["agent"], "acts_as": ["r\u00e9*"]})
        self.agent_key = self.signed("POST", "/principals/billing-bot/credentials", {})["api_key"]

    def signed(self, method, path, body, target=None):
        body = (body if isinstance(body, str) else json.dumps(body)).encode()
        headers = self.signer.headers(method, target or f"/api/v1{path}", body)
        return self.http.request(method, path, content=body, headers=headers).raise_for_status().json()

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def requests(self):
        """Every request in full, oldest first."""
        return [self.get(f"/approvals/{it['id']}") for it in self.get("/approvals?order=oldest")["requests"]]

    def decide(self, request_id, decision="approve", **more):
        return self.signed("POST", f"/approvals/{request_id}", {"decision": decision, **more}, request_id)

    def launch(self, home, *arguments, **variables):
        """Starts Python as the agent, with the frameworks' tracing off and no key for any service."""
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


def output(process):
    """What a process printed, once it has ended well."""
    with process:
        try:
            printed = process.communicate(timeout=PATIENCE)[0]
        finally:
            process.kill()
    assert process.returncode == 0, printed
    return printed
