"""The manual's curl and openssl commands, run as they are written, and a dashboard that watches them."""

import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from httpx_sse import connect_sse

DOCS = Path(__file__).parents[2] / "docs"


def commands(page, heading):
    """The shell blocks of one section of the manual."""
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))


def shell(script, folder, **variables):
    """Runs `script`, and gives the JSON objects that it printed."""
    env = {"PATH": os.environ["PATH"], "HOME": folder, **variables}
    bash = ["bash", "-euo", "pipefail", "-c", script]
    output = subprocess.run(bash, cwd=folder, env=env, stdout=subprocess.PIPE, check=True, timeout=90).stdout
    return [json.loads(line) for line in output.splitlines()]


def walk_through(node, more="", **variables):
    script = commands("api.md", "A walk-through with curl") + more
    return shell(script, node.home, URL=node.url, KEY=node.api_key, SECRET=node.secret, **variables)


def test_a_decision_by_openssl_and_curl_is_accepted_and_a_dashboard_sees_it(node):
    headers = {"X-API-Key": node.api_key, "X-Agent-Id": "ai:dashboard@host"}
    with httpx.Client(base_url=node.url, headers=headers, timeout=90, trust_env=False) as dashboard:
        with connect_sse(dashboard, "GET", "/api/v1/approvals/stream") as stream:
            _principal, decided, consumed, reported = walk_through(node)
            frames = stream.iter_sse()
            seen = [next(frames) for _ in range(3)]
        resume = {"Last-Event-ID": seen[0].id}
        with connect_sse(dashboard, "GET", "/api/v1/approvals/stream", headers=resume) as stream:
            again = next(stream.iter_sse())

    assert (decided["approved"], decided["decided_by"]) == (True, "admin")
    assert consumed["receipt"].count(".") == 2
    assert reported["outcome"] == {"state": "succeeded"}
    assert [(frame.event, frame.json()["pending_id"], frame.json()["status"]) for frame in seen] == [
        ("approval_requested", decided["id"], "pending"),
        ("approval_decided", decided["id"], "approved"),
        ("approval_closed", decided["id"], "consumed"),
    ]
    assert (again.id, again.data) == (seen[1].id, seen[1].data)


def test_an_ed25519_vote_by_openssl_is_accepted(node):
    another = """
        REQUEST=$(call POST /approvals "$BOT" '{"action": "deploy"}')
        ID=$(field id <<<"$REQUEST") DIGEST=$(field digest <<<"$REQUEST")
    """
    *_, decided = walk_through(node, another + commands("identity.md", "An Ed25519 key with openssl"))
    assert (decided["status"], decided["decided_by"]) == ("approved", "admin")


@pytest.mark.parametrize("key", ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256"])
def test_a_node_serves_tls_and_nothing_else(start_node, tmp_path, key):
    subject = "-subj /CN=node -addext subjectAltName=IP:127.0.0.1"
    shell(f"openssl req -x509 -newkey {key} -nodes -keyout key.pem -out cert.pem {subject}", tmp_path)
    for saved in [tmp_path / "cert.pem", tmp_path / "key.pem"]:
        saved.with_suffix(".txt").write_text(saved.read_text(), encoding="utf-8-sig", newline="\r\n")
    node = start_node(f'[tls]\ncert = "{tmp_path}/cert.txt"\nkey = "{tmp_path}/key.txt"')
    assert node.url.startswith("https://")
    with pytest.raises(httpx.TransportError):
        httpx.get(node.url.replace("https", "http") + "/healthz", trust_env=False)
    *_, reported = walk_through(node, CURL_CA_BUNDLE=tmp_path / "cert.pem")
    assert reported["status"] == "consumed"
