"""Interrupts the migration of a data directory from format 1, and checks that a later start loses nothing.

The fixture is a node that was killed with commands in its journal. `tests/e2e/upgrade` checks it in depth.
"""

import glob
import itertools
import json
import signal
import tarfile
from pathlib import Path

import httpx
import pytest

from helpers import TIMEOUT
from strace import run_node, under_strace, wait_for

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1-lone.tar.gz"
CONFIG = "cluster.shards = 3\n"

# A `?` lets strace accept a call that this architecture does not have.
RENAME = "?rename,?renameat,renameat2"
UNLINK = "?unlink,unlinkat"


class Folder:
    """A fresh copy of the fixture."""

    def __init__(self, home):
        with tarfile.open(FIXTURE) as archive:
            archive.extractall(home, filter="tar")
        self.home = home
        self.data = home / "data"
        self.record = json.loads((home / "record.json").read_text())

    def run(self, prefix=()):
        return run_node(self.home, prefix, CONFIG)

    def format(self):
        return json.loads((self.data / "countersign.json").read_text())["format"]

    def old_files(self):
        return [*self.data.glob("*.state"), *self.data.glob("*.journal")]

    def assert_opens_whole(self):
        with self.run() as run:
            url = run.wait_until_ready().url
            for tenant in self.record["tenants"].values():
                assert_tenant_is_unchanged(url, tenant)

        assert self.format() == 2
        assert not self.old_files()
        for file in self.data.iterdir():
            assert b"zqmark" not in file.read_bytes(), file


def assert_tenant_is_unchanged(url, tenant):
    header, *entries = map(json.loads, tenant["export"].splitlines())
    headers = {"x-api-key": tenant["owner"]["api_key"]}

    with httpx.Client(base_url=f"{url}/api/v1", headers=headers, timeout=TIMEOUT, trust_env=False) as http:
        assert http.get("/audit/checkpoint").text == header["checkpoint"]
        current = http.get("/audit?limit=1000").json()["entries"]
        assert [entry["leaf"] for entry in current] == [entry["leaf"] for entry in entries]

        rows = http.get("/approvals?limit=200").json()["requests"]
        assert list(map(id_and_status, rows)) == list(map(id_and_status, tenant["requests"]))


def id_and_status(request):
    return request["id"], request["status"]


@pytest.fixture
def new_folder(tmp_path_factory):
    return lambda: Folder(tmp_path_factory.mktemp("migration"))


def test_the_first_start_reports_its_progress_and_the_second_migrates_nothing(new_folder):
    folder = new_folder()
    for expect_migration in [True, False]:
        with folder.run() as run:
            run.wait_until_ready()
            assert ("migrating" in run.output()) == expect_migration
    folder.assert_opens_whole()


@pytest.mark.parametrize("calls", [RENAME, UNLINK, "fsync", "fdatasync"])
def test_a_migration_that_is_killed_at_any_step_completes_at_the_next_start(new_folder, calls):
    for step in itertools.count(1):
        folder = new_folder()
        with folder.run(under_strace(calls, f"--inject={calls}:signal=KILL:when={step}")) as run:
            wait_for("the node is killed or ready", lambda: run.has_exited() or run.is_ready())
            if run.is_ready():
                break
            assert run.process.returncode == -signal.SIGKILL, run.output()

        was_complete = folder.format() == 2 and not folder.old_files()
        folder.assert_opens_whole()
        if was_complete:
            break

    assert step > 1, f"the migration never calls {calls}"


def test_a_migration_can_be_killed_again_and_again(new_folder):
    folder = new_folder()
    for calls in ["fdatasync", RENAME, "fsync", UNLINK]:
        with folder.run(under_strace(calls, f"--inject={calls}:signal=KILL:when=2")) as run:
            wait_for("the node is killed or ready", lambda: run.has_exited() or run.is_ready())
    folder.assert_opens_whole()


def run_on_failing_disk(folder, prefix, cause):
    """Returns whether the failure stopped the migration. The node must then have named the cause."""
    with folder.run(prefix) as run:
        wait_for("the start has ended", lambda: run.has_exited() or run.is_ready() or cause in run.output())
        output = run.output()

    assert "panicked" not in output
    assert "is ready" in output or cause in output, output
    return folder.format() == 1


@pytest.mark.parametrize("calls", ["pwrite64", "fdatasync", "fsync", RENAME])
def test_a_migration_on_a_full_disk_completes_once_there_is_space(new_folder, calls):
    for step in (2**exponent for exponent in itertools.count()):
        folder = new_folder()
        strace = under_strace(calls, f"--inject={calls}:error=ENOSPC:when={step}+")
        was_stopped = run_on_failing_disk(folder, strace, "No space left on device")
        folder.assert_opens_whole()
        if not was_stopped:
            break

    assert step > 1, f"the migration never calls {calls}"


@pytest.mark.parametrize("kibibytes", [8, 64, 128])
def test_a_migration_that_cannot_grow_its_files_completes_once_it_can(new_folder, kibibytes):
    folder = new_folder()
    limit = ["bash", "-c", f'trap "" XFSZ; ulimit -f {kibibytes}; exec "$@"', "bash"]
    assert run_on_failing_disk(folder, limit, "File too large")
    folder.assert_opens_whole()


def at_time(seconds):
    """A command prefix that starts the wall clock at this Unix time."""
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    settings = ["FAKETIME_FMT=%s", f"FAKETIME=@{seconds}", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    return ["env", f"LD_PRELOAD={library}", *settings]


def test_a_signature_that_was_spent_before_the_migration_is_still_spent(new_folder):
    folder = new_folder()
    with folder.run(at_time(folder.record["time"])) as run:
        url = run.wait_until_ready().url
        for name in ["flushed", "moved", "journalled"]:
            vote = folder.record["tenants"][name]["promises"]["spent_signature"]
            reply = httpx.post(
                f"{url}/api/v1{vote['path']}",
                content=vote["body"],
                headers=vote["headers"],
                timeout=TIMEOUT,
                trust_env=False,
            )
            assert reply.json()["code"] == "signature_replay"


def test_requests_from_before_the_migration_still_expire(new_folder):
    folder = new_folder()
    with folder.run(at_time(folder.record["time"] + 2 * 86400)) as run:
        url = run.wait_until_ready().url
        for name in ["flushed", "moved", "journalled"]:
            tenant = folder.record["tenants"][name]
            headers = {"x-api-key": tenant["owner"]["api_key"]}
            entries = f"{url}/api/v1/audit?request={tenant['promises']['half_approved']['id']}"

            def has_expired(entries=entries, headers=headers):
                reply = httpx.get(entries, headers=headers, timeout=TIMEOUT, trust_env=False)
                return "APPROVAL_EXPIRED" in reply.text

            wait_for("the sweeper has expired the request", has_expired)
