"""Watches the system calls with which a real node makes a write durable before it replies."""

import re
import statistics

from helpers import AdminClient
from strace import run_node, under_strace, wait_for

CALLS = "read,recvfrom,write,writev,pwrite64,pwritev,pwritev2,sendto,sendmsg,fsync,fdatasync"
JOURNAL_CALL = re.compile(r"(\w+)\(\d+<[^>]*/shard-0\.journal-\d+>")


def journal_calls_by_submit(trace):
    """For each submit, the calls on the journal that succeeded between reading it and starting the reply."""
    submits = []
    current = None
    # strace splits a call over two lines if another thread makes a call before it returns.
    unfinished = {}

    for line in trace.splitlines():
        thread, text = line.split(maxsplit=1)
        if '"POST /api/v1/approvals' in text:
            current = []
        elif '"HTTP/1.1 201' in text:
            submits.append(current)
            current = None

        if text.endswith("<unfinished ...>"):
            unfinished[thread] = text
            continue
        start = unfinished.pop(thread) if text.startswith("<...") else text
        call = JOURNAL_CALL.match(start)
        if call and current is not None and re.search(r"\) += \d+", text):
            current.append("write" if "write" in call[1] else call[1])
    return submits


def test_a_reply_waits_for_one_write_and_one_fdatasync_of_the_journal(tmp_path):
    # The delay gives a reply that does not wait for the fdatasync time to overtake it.
    strace = under_strace(CALLS, "--inject=fdatasync:delay_enter=50ms")
    sizes = [10, 400, 5000, 20_000] * 3

    with run_node(tmp_path, strace) as run:
        admin = AdminClient(run.wait_until_ready())
        with admin.http:
            for size in sizes:
                admin.post("/approvals", {"action": "deploy", "arguments": "x" * size})
    wait_for("the trace is complete", lambda: "killed by SIGKILL" in (tmp_path / "trace").read_text())

    submits = journal_calls_by_submit((tmp_path / "trace").read_text())
    assert len(submits) == len(sizes)
    for calls in submits:
        assert "write" in calls and "fdatasync" in calls[calls.index("write") :], calls

    # On a slow machine, a batch of the node's own commands can fall within a submit.
    assert statistics.mode(map(tuple, submits)) == ("write", "fdatasync"), submits
    assert sum(calls != ["write", "fdatasync"] for calls in submits) <= 2, submits
