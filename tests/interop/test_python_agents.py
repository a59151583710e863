"""The LangChain, LangGraph and OpenAI Agents SDK adapters, in the real frameworks with a scripted model.

Each step of an agent's run is a separate process, so the run must survive being saved and restored.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from helpers import Owner, wait_for_output

LANGGRAPH_SYNC = "scripted_langgraph sync"
LANGGRAPH_ASYNC = "scripted_langgraph async"
LANGGRAPH_SEND = "scripted_langgraph send"
LANGCHAIN = "scripted_langgraph middleware"
OPENAI = "scripted_openai"

# The model's tool calls, by call id.
CALLS = {
    "read": ["lookup", {"charge": "ch_0"}],
    "approved": ["refund", {"charge": "approved", "amount": 2**53 + 1}],
    "denied": ["refund", {"charge": "denied"}],
    "simulated": ["refund", {"charge": "simulated"}],
    "broken": ["refund", {"charge": "broken"}],
}
# Only the OpenAI run makes this call, because LangGraph cannot save an integer beyond 64 bits.
LOSSY_CALL = ["refund", {"charge": "lossy", "amount": 2**64 + 1}]


class ScriptedRun:
    """One run of a scripted agent, whose saved state and log of tool runs are in the directory `home`."""

    def __init__(self, node, home, program, **variables):
        self.owner = Owner(node)
        self.home = home
        self.program = program
        self.variables = variables

    def step(self, name):
        """Returns the ids of the pending requests if the run pauses, and the tools' results if it ends."""
        module, *options = self.program.split()
        return json.loads(self.owner.run_agent(self.home, "-m", module, name, *options, **self.variables))

    def take_snapshot(self):
        shutil.copy(self.home / "saved", self.home / "snapshot")

    def restore_snapshot(self):
        # The pattern also matches SQLite's journal files.
        for file in self.home.glob("saved*"):
            file.unlink()
        shutil.copy(self.home / "snapshot", self.home / "saved")

    def tool_runs(self, prefix=""):
        log = self.home / "tool_runs"
        lines = log.read_text().splitlines() if log.exists() else []
        return sorted(line for line in lines if line.startswith(prefix))


# This is one test because each step pays for importing a framework, and the later steps need the earlier.
@pytest.mark.parametrize("program", [LANGGRAPH_SYNC, LANGGRAPH_ASYNC, LANGGRAPH_SEND, LANGCHAIN, OPENAI])
def test_a_paused_run_resumes_in_another_process_and_runs_each_approved_call_once(node, tmp_path, program):
    calls = {**CALLS, "lossy": LOSSY_CALL} if program == OPENAI else CALLS
    run = ScriptedRun(node, tmp_path, program, CALLS=json.dumps(calls))
    owner = run.owner

    paused_for = run.step("start")
    run.take_snapshot()
    pending = [request for request in owner.requests() if request["status"] == "pending"]
    ids_by_charge = {request["arguments"]["charge"]: request["id"] for request in pending}
    assert sorted(paused_for) == sorted(ids_by_charge.values())
    assert len(ids_by_charge) == 4

    # Approving through the framework's own mechanism runs nothing.
    run.restore_snapshot()
    forced = run.step("force")
    assert forced == paused_for or "approval is still pending at" in forced["approved"]
    assert run.tool_runs("refund") == []

    owner.vote(ids_by_charge["approved"])
    owner.vote(ids_by_charge["broken"])
    owner.vote(ids_by_charge["denied"], "deny", reason="the customer was already paid")
    owner.vote(ids_by_charge["simulated"], "approve_simulate")
    run.restore_snapshot()
    results = run.step("resume")
    assert results["read"] == "did lookup ch_0"
    assert results["approved"] == f"did refund approved {2**53 + 1}"
    assert results["denied"].endswith("denied by admin: the customer was already paid")
    assert results["simulated"].endswith("only a simulation was approved")
    assert "the bank is down" in results["broken"]
    if "lossy" in calls:
        assert "would lose digits" in results["lossy"]
    expected_refunds = [f"refund approved {2**53 + 1}", "refund broken 1"]
    assert run.tool_runs("refund") == expected_refunds

    # Resuming the same saved state again, as after a crash, runs nothing a second time.
    run.restore_snapshot()
    results = run.step("resume")
    assert "used by an earlier attempt" in results["approved"]
    assert run.tool_runs("refund") == expected_refunds
    assert len(run.tool_runs("lookup")) == 1

    requests = owner.requests()
    assert {request["session"] for request in requests} == {"ticket-1"}
    assert {request["action"] for request in requests} == {"tool.lookup", "tool.refund"}
    outcomes = [
        (request["arguments"]["charge"], request["outcome"] and request["outcome"]["state"])
        for request in requests
    ]
    assert sorted(outcomes) == [
        ("approved", "succeeded"),
        ("broken", "failed"),
        ("ch_0", "succeeded"),
        ("denied", None),
        ("simulated", None),
    ]


@pytest.mark.parametrize("program", [LANGGRAPH_SYNC, OPENAI])
def test_arguments_that_change_after_approval_are_refused(node, tmp_path, program):
    run = ScriptedRun(node, tmp_path, program)
    [request_id] = run.step("start")
    run.owner.vote(request_id)

    results = run.step("tamper")
    assert results["call"].endswith("the call has changed since approval was asked for")
    assert run.tool_runs() == []
    assert [request["status"] for request in run.owner.requests()] == ["approved"]


@pytest.mark.parametrize("program", [LANGGRAPH_SYNC, OPENAI])
def test_the_model_is_told_when_a_call_cannot_be_submitted(node, tmp_path, program):
    run = ScriptedRun(node, tmp_path, program, COUNTERSIGN_API_KEY="unknown")
    results = run.step("start")
    assert re.match("countersign stopped this call: .*API key", results["call"])
    assert run.tool_runs() == []


MANUAL = (Path(__file__).parents[2] / "docs/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
# Code to run before each example. The last three examples expect a `model`.
PRELUDES = ["", "", *["from scripted_langgraph import model"] * 2, "from scripted_openai import model"]


@pytest.mark.parametrize("example, prelude", list(zip(EXAMPLES, PRELUDES, strict=True)), ids=range(5))
def test_the_manuals_example_refunds_once_approved(node, tmp_path, example, prelude):
    owner = Owner(node)
    with owner.http.stream("GET", "/approvals/stream") as stream:
        process = owner.start_agent(tmp_path, "-c", f"{prelude}\n{example}")
        try:
            for line in stream.iter_lines():
                assert process.poll() is None
                if line.startswith("data:"):
                    frame = json.loads(line.removeprefix("data:"))
                    owner.vote(frame["pending_id"])
                    break
        finally:
            printed = wait_for_output(process)

    assert "refunded 4200" in printed
    assert [request["outcome"] for request in owner.requests()] == [{"state": "succeeded"}]
