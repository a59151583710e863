"""The systemd unit, and the metrics, as the tools that read them see them."""

import configparser
import shlex
import subprocess
from pathlib import Path

import httpx
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from conftest import BINARY

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_unit_verifies_and_its_command_serves_and_stops_cleanly(tmp_path):
    unit = (DEPLOY / "countersign.service").read_text()
    unit = unit.replace("/usr/local/bin/countersign", str(BINARY)).replace("/etc/countersign", str(DEPLOY))
    (tmp_path / "countersign.service").write_text(unit)
    verify = [
        "systemd-analyze",
        "verify",
        "--man=no",
        "--recursive-errors=no",
        tmp_path / "countersign.service",
    ]
    verified = subprocess.run(verify, capture_output=True, text=True, check=True)
    assert "countersign.service" not in verified.stderr

    sections = configparser.ConfigParser()
    sections.read_string(unit)
    env = {
        "HOME": tmp_path,
        "COUNTERSIGN_SERVE_DATA_DIR": tmp_path / "data",
        "COUNTERSIGN_SERVE_LISTEN": "127.0.0.1:0",
    }
    command = shlex.split(sections["Service"]["ExecStart"])
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as node:
        try:
            assert (
                httpx.get(node.stdout.readline().split()[-1] + "/readyz", trust_env=False).status_code == 200
            )
        finally:
            node.terminate()
        _, log = node.communicate()
    assert node.returncode == 0
    assert '"message":"stopping"' in log


def test_prometheus_reads_the_metrics(node):
    with httpx.Client(
        base_url=node.url, headers={"authorization": f"Bearer {node.api_key}"}, trust_env=False
    ) as http:
        http.post("/api/v1/approvals", json={"action": "refund"}).raise_for_status()
        families = {
            family.name: family for family in text_string_to_metric_families(http.get("/metrics").text)
        }
    (pending,) = families["countersign_tenant_pending"].samples
    assert (pending.labels, pending.value) == ({"tenant": "default"}, 1)
    assert families["countersign_http_request_duration_seconds"].type == "histogram"
