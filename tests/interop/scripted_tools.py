"""Shared by the scripted agents: the calls that their model makes, and tools that log each run to a file."""

import json
import os

from countersign import current_release

# The name and arguments of each tool call, by call id.
CALLS = json.loads(os.environ.get("CALLS", '{"call": ["refund", {"charge": "ch_1", "amount": 4200}]}'))


def record_run(description):
    assert current_release().receipt
    with open("tool_runs", "a") as log:
        print(description, file=log)
    return f"did {description}"


def lookup(charge: str) -> str:
    """Look up a charge."""
    return record_run(f"lookup {charge}")


def refund(charge: str, amount: int = 1) -> str:
    """Refund a charge."""
    result = record_run(f"refund {charge} {amount}")
    if charge == "broken":
        raise RuntimeError("the bank is down")
    return result
