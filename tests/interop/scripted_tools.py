"""What the scripted agents share: the calls that their model makes, and tools that log each run."""

import json
import os

from countersign import current_release

CALLS = json.loads(os.environ.get("CALLS", '{"call": ["refund", {"charge": "ch_1", "amount": 4200}]}'))


def ran(what):
    assert current_release().receipt
    with open("ran", "a") as log:
        print(what, file=log)
    return f"did {what}"


def lookup(charge: str) -> str:
    """Look up a charge."""
    return ran(f"lookup {charge}")


def refund(charge: str, amount: int = 1) -> str:
    """Refund a charge."""
    result = ran(f"refund {charge} {amount}")
    if charge == "broken":
        raise RuntimeError("the bank is down")
    return result
