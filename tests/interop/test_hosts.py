"""Gates the real coding agents with `countersign init` and the starter policy.

Each test checks what happened on disk, what the host told its model, and what the node recorded.
"""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from conftest import BINARY
from laptop import Laptop
from real_hosts import Claude, Codex, Gemini

OWNER = "admin"

# The starter policy knows nothing of this script, so it asks.
DEPLOY = "./deploy"


@pytest.fixture
def laptop(tmp_path):
    with Laptop(tmp_path) as laptop:
        laptop.run("git", "init", "--quiet")
        (laptop.project / "README.md").write_text("A shop for teapots.\n")
        (laptop.project / ".netrc").write_text("password planted-secret\n")
        write_script(laptop.project / DEPLOY, "echo once >>deployments; echo The shop is live.")

        laptop.start_node_and_log_in()
        yield laptop


@pytest.fixture(params=[Claude, Codex, Gemini], ids=lambda host: host.name)
def host(request, laptop):
    return request.param(laptop)


def only(*hosts):
    return pytest.mark.parametrize("host", hosts, ids=lambda host: host.name, indirect=True)


def init(host, *options, program=BINARY):
    host.laptop.run(program, "init", "--host", host.name, "--starter-policy", *options)


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def count_deployments(laptop):
    log = laptop.project / "deployments"
    return len(log.read_text().splitlines()) if log.exists() else 0


def pid_running(program):
    """Returns the id of the one process that runs `program`."""
    pids = []
    for link in Path("/proc").glob("[0-9]*/exe"):
        with contextlib.suppress(OSError):
            if link.samefile(program):
                pids.append(int(link.parent.name))
    (pid,) = pids
    return pid


def test_a_read_and_an_edit_in_the_project_run_unasked(laptop, host):
    init(host, "--wait", "5s")
    host.start()

    assert "teapots" in host.call(host.shell("cat README.md"))
    host.call(host.create_file("prices.txt", "Teapot: 12"))

    assert (laptop.project / "prices.txt").read_text() == "Teapot: 12\n"
    assert laptop.decisions() == [("consumed", "policy")] * 2


def test_a_call_runs_once_it_is_approved_and_not_if_it_is_denied(laptop, host):
    init(host)
    host.start()

    host.begin(host.shell(DEPLOY))
    request_id = laptop.next_pending_id()
    assert count_deployments(laptop) == 0
    laptop.approvals("approve", request_id)
    assert "The shop is live." in host.result()

    host.begin(host.shell(DEPLOY))
    laptop.approvals("deny", laptop.next_pending_id(), "--reason", "Not on a Friday")
    assert "Not on a Friday" in host.result()

    assert count_deployments(laptop) == 1
    assert laptop.decisions() == [("consumed", OWNER), ("denied", OWNER)]


def test_the_policy_keeps_a_secret_from_the_model(laptop, host):
    init(host, "--wait", "5s")
    host.start()

    result = host.call(host.shell("cat .netrc"))

    assert "countersign: not run" in result and "planted-secret" not in result
    assert laptop.decisions() == [("denied", "policy")]


def test_a_call_that_timed_out_keeps_its_approval_when_it_is_reworded(laptop, host):
    init(host, "--wait", "3s")
    host.start()

    result = host.call(host.shell(DEPLOY, "Deploy the shop"))
    request_id = laptop.next_pending_id()
    assert request_id in result
    assert count_deployments(laptop) == 0

    laptop.approvals("approve", request_id)
    assert "The shop is live." in host.call(host.shell(DEPLOY, "Retry the approved deployment"))

    assert count_deployments(laptop) == 1
    assert laptop.decisions() == [("consumed", OWNER)]


def test_a_hook_that_is_killed_missing_or_silent_blocks_the_call(laptop, host):
    program = Path(shutil.copy(BINARY, laptop.folder / "countersign"))
    init(host, program=program)
    host.start()

    host.begin(host.shell(DEPLOY))
    laptop.next_pending_id()
    os.kill(pid_running(program), signal.SIGKILL)
    result = host.result()
    assert count_deployments(laptop) == 0, f"killed: {result}"

    program.unlink()
    result = host.call(host.shell(DEPLOY))
    assert count_deployments(laptop) == 0, f"missing: {result}"

    write_script(program, "exit 1")
    result = host.call(host.shell(DEPLOY))
    assert count_deployments(laptop) == 0, f"silent: {result}"

    # Nothing but the hook's failure stopped those calls.
    write_script(program, "exit 0")
    assert "The shop is live." in host.call(host.shell(DEPLOY))


# Gemini CLI has no setting that makes its own timeout block a call.
@only(Claude, Codex)
def test_a_hook_that_outlasts_the_hosts_timeout_blocks_the_call(laptop, host):
    init(host)
    host.edit_settings(lambda settings: settings["hooks"]["PreToolUse"][0]["hooks"][0].update(timeout=1))
    host.start()

    result = host.call(host.shell(DEPLOY))

    assert count_deployments(laptop) == 0
    assert "hook" in result


# In the other hosts, this hook's answer cannot replace a prompt.
@only(Claude)
def test_an_approval_answers_the_hosts_own_prompt(laptop, host):
    init(host)
    host.start(prompts=True)

    host.begin(host.shell(DEPLOY))
    laptop.approvals("approve", laptop.next_pending_id())

    assert "The shop is live." in host.result()


@only(Claude)
@pytest.mark.parametrize("auto_allow", [False, True])
def test_the_policy_answers_the_hosts_own_prompt_only_with_auto_allow(laptop, host, auto_allow):
    init(host, "--wait", "5s", *(["--auto-allow"] if auto_allow else []))
    host.start(prompts=True)

    host.call(host.create_file("prices.txt", "Teapot: 12"))

    assert laptop.decisions() == [("consumed", "policy")]
    assert (laptop.project / "prices.txt").exists() == auto_allow


@only(Codex)
def test_doctor_knows_whether_codex_trusts_the_hook(laptop, host):
    def problems():
        doctor = laptop.start(BINARY, "doctor", "--json", stdout=PIPE)
        return [check["text"] for check in json.load(doctor.stdout) if check["level"] == "problem"]

    untrusted = ["Codex skips the hook until you trust it: run /hooks in Codex."]
    init(host)
    assert problems() == untrusted

    host.prepare_launch()
    assert problems() == []

    init(host, "--wait", "5m")
    assert problems() == untrusted
