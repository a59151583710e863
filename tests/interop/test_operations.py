"""Checks the files in `deploy/` with systemd's and Prometheus's own tools, and the reloading of certificates."""

import configparser
import json
import re
import shlex
import ssl
import subprocess
import time
from pathlib import Path

import httpx
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from conftest import BINARY
from helpers import TIMEOUT, AdminClient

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


def promtool(*arguments):
    find = [DEPLOY.parent / "tests" / "find-program", "promtool", "promtool", "prometheus"]
    subprocess.run([subprocess.check_output(find, text=True).strip(), *arguments], check=True)


def test_promtool_accepts_the_alert_rules_and_each_fires():
    promtool("check", "rules", DEPLOY / "alerts.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_the_alert_rules_use_only_metrics_that_a_node_has(node):
    peer = {
        "addresses": ["127.0.0.1:1"],
        "tenant": "default",
        "public_key": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo",
        "roles": ["approver"],
        "namespaces": ["*"],
    }
    admin = AdminClient(node)
    admin.send_signed("PUT", "/peers/partner", peer)
    families = text_string_to_metric_families(admin.http.get(f"{node.url}/metrics").text)

    used = set(re.findall(r"countersign_\w+", (DEPLOY / "alerts.yml").read_text()))
    assert used and used <= {sample.name for family in families for sample in family.samples}


def test_the_container_files_command_serves(tmp_path):
    *_, variables, command = (DEPLOY / "Containerfile").read_text().splitlines()
    variables = variables.replace("/var/lib/countersign", str(tmp_path)).replace(
        "0.0.0.0:9077", "127.0.0.1:0"
    )
    env = dict(variable.split("=") for variable in variables.removeprefix("ENV ").split())

    arguments = json.loads(command.removeprefix("CMD "))
    env |= {"HOME": tmp_path, "PATH": str(BINARY.parent)}
    with subprocess.Popen(arguments, env=env, stdout=subprocess.PIPE, text=True) as node:
        try:
            url = node.stdout.readline().split()[-1]
            assert httpx.get(f"{url}/readyz", trust_env=False).status_code == 200
        finally:
            node.kill()


def test_a_renewed_certificate_is_served_without_a_restart(start_node, tmp_path, capfd):
    for name in ["old", "new"]:
        request = f"req -x509 -newkey ed25519 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run(["openssl", *request.split()], cwd=tmp_path, check=True)
    old, new = ((tmp_path / name).read_text() for name in ["old.pem", "new.pem"])
    tls = {
        "COUNTERSIGN_SERVE_TLS_CERT": tmp_path / "old.pem",
        "COUNTERSIGN_SERVE_TLS_KEY": tmp_path / "old.key",
    }
    address = ("127.0.0.1", httpx.URL(start_node(**tls).url).port)
    deadline = time.monotonic() + TIMEOUT

    # Halfway through the renewal, the files do not belong together.
    (tmp_path / "new.pem").replace(tmp_path / "old.pem")
    while "still in use" not in capfd.readouterr().err:
        assert ssl.get_server_certificate(address) == old
        assert time.monotonic() < deadline
        time.sleep(0.1)

    (tmp_path / "new.key").replace(tmp_path / "old.key")
    while ssl.get_server_certificate(address) != new:
        assert time.monotonic() < deadline
        time.sleep(0.1)
