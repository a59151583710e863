"""Real frameworks with a scripted model. Each step of a run is a process of its own."""

import json
import re
import shutil
from pathlib import Path

import pytest

from parties import Owner, output

CALLS = {
    "read": ["lookup", {"charge": "ch_0"}],
    "approved": ["refund", {"charge": "approved", "amount": 2**53 + 1}],
    "denied": ["refund", {"charge": "denied"}],
    "simulated": ["refund", {"charge": "simulated"}],
    "broken": ["refund", {"charge": "broken"}],
    "lossy": ["refund", {"charge": "lossy", "amount": 2**64 + 1}],
}


@pytest.mark.parametrize(
    "program", ["scripted_langgraph sync", "scripted_langgraph async", "scripted_openai"]
)
def test_a_run_pauses_outlives_its_process_and_runs_only_what_was_approved_once(node, tmp_path, program):
    owner, (module, *flavour) = Owner(node), program.split()
    # LangGraph cannot save an integer beyond 64 bits.
    calls = {id: call for id, call in CALLS.items() if id != "lossy" or module == "scripted_openai"}
    log = tmp_path / "ran"
    log.touch()

    def step(name):
        """Takes a step from the state that was saved at the first pause."""
        for file in tmp_path.glob("saved*"):
            file.unlink()
        if name != "start":
            shutil.copy(tmp_path / "paused", tmp_path / "saved")
        return json.loads(
            output(owner.launch(tmp_path, "-m", module, name, *flavour, CALLS=json.dumps(calls)))
        )

    def refunds():
        return sorted(line for line in log.read_text().splitlines() if line.startswith("refund"))

    waiting = step("start")
    shutil.copy(tmp_path / "saved", tmp_path / "paused")
    ids = {it["arguments"]["charge"]: it["id"] for it in owner.requests() if it["status"] == "pending"}
    assert sorted(waiting) == sorted(ids.values())
    assert len(ids) == 4

    # The framework's own way to approve counts for nothing.
    forced = step("force")
    assert forced == waiting or "approval is still pending at" in forced["approved"]
    assert refunds() == []

    for charge in ["approved", "broken"]:
        owner.decide(ids[charge])
    owner.decide(ids["denied"], "deny", reason="the customer was already paid")
    owner.decide(ids["simulated"], "approve_simulate")
    results = step("resume")
    assert results["read"] == "did lookup ch_0"
    assert results["approved"] == f"did refund approved {2**53 + 1}"
    assert results["denied"].endswith("denied by admin: the customer was already paid")
    assert results["simulated"].endswith("only a simulation was approved")
    assert "the bank is down" in results["broken"]
    assert "lossy" not in calls or "would lose digits" in results["lossy"]
    assert refunds() == [f"refund approved {2**53 + 1}", "refund broken 1"]

    # The same saved state once more, as after a crash.
    results = step("resume")
    assert "used by an earlier attempt" in results["approved"]
    assert refunds() == [f"refund approved {2**53 + 1}", "refund broken 1"]
    assert log.read_text().count("lookup") == 1

    requests = owner.requests()
    assert {(it["session"], it["action"]) for it in requests} == {
        ("ticket-1", "tool.lookup"),
        ("ticket-1", "tool.refund"),
    }
    outcomes = sorted(
        (it["arguments"]["charge"], it["outcome"] and it["outcome"]["state"]) for it in requests
    )
    assert outcomes == [
        ("approved", "succeeded"),
        ("broken", "failed"),
        ("ch_0", "succeeded"),
        ("denied", None),
        ("simulated", None),
    ]


@pytest.mark.parametrize("program", ["scripted_langgraph sync", "scripted_openai"])
def test_arguments_that_change_after_approval_are_refused(node, tmp_path, program):
    owner, (module, *flavour) = Owner(node), program.split()
    [request] = json.loads(output(owner.launch(tmp_path, "-m", module, "start", *flavour)))
    owner.decide(request)
    results = json.loads(output(owner.launch(tmp_path, "-m", module, "tamper", *flavour)))
    assert results["call"].endswith("the call has changed since approval was asked for")
    assert not (tmp_path / "ran").exists()
    assert [it["status"] for it in owner.requests()] == ["approved"]


@pytest.mark.parametrize("program", ["scripted_langgraph sync", "scripted_openai"])
def test_a_model_is_told_when_the_gate_cannot_be_asked(node, tmp_path, program):
    module, *flavour = program.split()
    process = Owner(node).launch(tmp_path, "-m", module, "start", *flavour, COUNTERSIGN_API_KEY="unknown")
    assert re.match("countersign stopped this call: .*API key", json.loads(output(process))["call"])
    assert not (tmp_path / "ran").exists()


MANUAL = (Path(__file__).parents[2] / "docs/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
PRELUDES = ["", "", "from scripted_langgraph import model", "from scripted_openai import model"]


@pytest.mark.parametrize("example, prelude", list(zip(EXAMPLES, PRELUDES, strict=True)), ids=range(4))
def test_the_manuals_example_refunds_once_approved(node, tmp_path, example, prelude):
    owner = Owner(node)
    with owner.http.stream("GET", "/approvals/stream") as stream:
        process = owner.launch(tmp_path, "-c", f"{prelude}\n{example}")
        try:
            for line in stream.iter_lines():
                assert process.poll() is None
                if line.startswith("data:"):
                    owner.decide(json.loads(line.removeprefix("data:"))["pending_id"])
                    break
        finally:
            printed = output(process)
    assert "refunded 4200" in printed
    assert [it["outcome"] for it in owner.requests()] == [{"state": "succeeded"}]
