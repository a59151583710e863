"""Runs the manual's curl and openssl commands exactly as they are written."""

import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from httpx_sse import connect_sse

DOCS = Path(__file__).parents[2] / "docs"


def commands_in_manual(page, heading):
    """Returns the shell blocks of one section of the manual, as one script."""
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))


def run_shell(script, folder, **variables):
    """Runs `script`, and returns the JSON objects that it printed."""
    env = {"PATH": os.environ["PATH"], "HOME": folder, **variables}
    bash = ["bash", "-euo", "pipefail", "-c", script]
    output = subprocess.run(bash, cwd=folder, env=env, stdout=subprocess.PIPE, check=True, timeout=90).stdout
    return [json.loads(line) for line in output.splitlines()]


def run_walk_through(node, extra_script="", **variables):
    """Runs the manual's walk-through, which approves and consumes one request, and then `extra_script`."""
    script = commands_in_manual("api.md", "A walk-through with curl") + extra_script
    return run_shell(script, node.home, URL=node.url, KEY=node.api_key, SECRET=node.secret, **variables)


def test_the_walk_through_approves_consumes_and_reports(node):
    _principal, decided, consumed, reported = run_walk_through(node)
    assert (decided["approved"], decided["decided_by"]) == (True, "admin")
    assert consumed["receipt"].count(".") == 2
    assert reported["outcome"] == {"state": "succeeded"}


def test_an_sse_client_sees_each_event_and_can_resume(node):
    headers = {"X-API-Key": node.api_key, "X-Agent-Id": "ai:dashboard@host"}
    with httpx.Client(base_url=node.url, headers=headers, timeout=90, trust_env=False) as dashboard:
        with connect_sse(dashboard, "GET", "/api/v1/approvals/stream") as stream:
            _principal, decided, _consumed, _reported = run_walk_through(node)
            frames = stream.iter_sse()
            seen = [next(frames) for _ in range(3)]

        resume = {"Last-Event-ID": seen[0].id}
        with connect_sse(dashboard, "GET", "/api/v1/approvals/stream", headers=resume) as stream:
            resumed = next(stream.iter_sse())

    assert [(frame.event, frame.json()["pending_id"], frame.json()["status"]) for frame in seen] == [
        ("approval_requested", decided["id"], "pending"),
        ("approval_decided", decided["id"], "approved"),
        ("approval_closed", decided["id"], "consumed"),
    ]
    assert (resumed.id, resumed.data) == (seen[1].id, seen[1].data)


def test_an_ed25519_vote_by_openssl_is_accepted(node):
    submit_another = """
        REQUEST=$(call POST /approvals "$BOT" '{"action": "deploy"}')
        ID=$(field id <<<"$REQUEST") DIGEST=$(field digest <<<"$REQUEST")
    """
    *_, decided = run_walk_through(
        node, submit_another + commands_in_manual("identity.md", "An Ed25519 key with openssl")
    )
    assert (decided["status"], decided["decided_by"]) == ("approved", "admin")


@pytest.mark.parametrize("key", ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256"])
def test_a_node_with_a_certificate_serves_only_tls(start_node, tmp_path, key):
    subject = "-subj /CN=node -addext subjectAltName=IP:127.0.0.1"
    run_shell(f"openssl req -x509 -newkey {key} -nodes -keyout key.pem -out cert.pem {subject}", tmp_path)
    # Windows editors save a file with a byte order mark and CRLF line endings.
    for pem_file in [tmp_path / "cert.pem", tmp_path / "key.pem"]:
        pem_file.with_suffix(".txt").write_text(pem_file.read_text(), encoding="utf-8-sig", newline="\r\n")

    node = start_node(f'[tls]\ncert = "{tmp_path}/cert.txt"\nkey = "{tmp_path}/key.txt"')
    assert node.url.startswith("https://")
    with pytest.raises(httpx.TransportError):
        httpx.get(node.url.replace("https", "http") + "/healthz", trust_env=False)
    *_, reported = run_walk_through(node, CURL_CA_BUNDLE=tmp_path / "cert.pem")
    assert reported["status"] == "consumed"
