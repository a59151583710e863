"""Checks the systemd unit with `systemd-analyze`, and the metrics with Prometheus's parser."""

import configparser
import shlex
import subprocess
from pathlib import Path

import httpx
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from conftest import BINARY

DEPLOY = Path(__file__).parents[2] / "deploy"


def unit_with_local_paths():
    unit = (DEPLOY / "countersign.service").read_text()
    return unit.replace("/usr/local/bin/countersign", str(BINARY)).replace("/etc/countersign", str(DEPLOY))


def test_systemd_accepts_the_unit(tmp_path):
    (tmp_path / "countersign.service").write_text(unit_with_local_paths())
    verify = [
        "systemd-analyze",
        "verify",
        "--man=no",
        "--recursive-errors=no",
        tmp_path / "countersign.service",
    ]
    verified = subprocess.run(verify, capture_output=True, text=True, check=True)
    assert "countersign.service" not in verified.stderr


def test_the_units_command_serves_and_stops_cleanly(tmp_path):
    sections = configparser.ConfigParser()
    sections.read_string(unit_with_local_paths())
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
            url = node.stdout.readline().split()[-1]
            assert httpx.get(f"{url}/readyz", trust_env=False).status_code == 200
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
        metrics = http.get("/metrics").text

    families = {family.name: family for family in text_string_to_metric_families(metrics)}
    (pending,) = families["countersign_tenant_pending"].samples
    assert pending.labels == {"tenant": "default"}
    assert pending.value == 1
    assert families["countersign_http_request_duration_seconds"].type == "histogram"
