"""Prints how many times a second a gated function runs, when each call needs one approval.

The arguments are the gate, which is `countersign` or `ctrlrun`, and the seconds to run for. Run it in an empty
folder. For countersign, `APPROVER_API_KEY` and `APPROVER_SECRET` name the approver, who votes from this process.
"""

import hashlib
import hmac
import http.client
import itertools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import countersign
import ctrlrun

WARM_UP_SECONDS = 0.5
AMOUNT = 4200

CTRLRUN_POLICY = """
schema: ctrlrun.policy/v2
actions:
  stripe.refund:
    effect: "refund:{charge}"
    rules:
      - decision: approve
"""


def refund(charge: str, amount: int) -> str:
    return f"refunded {amount} of {charge}"


def gate_with_countersign() -> Callable[[str], str]:
    approver = http.client.HTTPConnection(urlsplit(os.environ["COUNTERSIGN_URL"]).netloc)
    key = hashlib.sha256(os.environ["APPROVER_SECRET"].encode()).digest()

    def approve(request: countersign.Request) -> None:
        body = '{"decision":"approve"}'
        timestamp = int(time.time())
        signature = hmac.new(key, f"{timestamp}.POST.{request.id}.{body}".encode(), "sha256").hexdigest()
        headers = {
            "X-API-Key": os.environ["APPROVER_API_KEY"],
            "X-AI-Memory-Timestamp": str(timestamp),
            "X-AI-Memory-Signature": f"sha256={signature}",
        }
        approver.request("POST", f"/api/v1/approvals/{request.id}", body.encode(), headers)
        response = approver.getresponse()
        text = response.read()
        if response.status != 200:
            raise RuntimeError(text)

    gate = countersign.gated(
        countersign.Client(), "stripe.refund", key=lambda charge, _: charge, on_pending=approve
    )
    gated = gate(refund)
    return lambda charge: gated(charge, AMOUNT)


def gate_with_ctrlrun() -> Callable[[str], str]:
    Path("ctrlrun.yaml").write_text(CTRLRUN_POLICY)
    control = ctrlrun.Control.from_file("ctrlrun.yaml")
    gated = ctrlrun.protect("stripe.refund", effect="refund:{charge}", control=control)(refund)

    def call(charge: str) -> str:
        with ctrlrun.context(agent="bot"):
            try:
                gated(charge, AMOUNT)
            except ctrlrun.ApprovalRequired as pending:
                control.store.grant_approval(pending.request_id, "admin")
                with ctrlrun.with_approval(pending.request_id):
                    return gated(charge, AMOUNT)
        raise RuntimeError("the call ran without an approval")

    return call


def calls_per_second(call: Callable[[str], str], seconds: float) -> float:
    start = time.monotonic() + WARM_UP_SECONDS
    completed = 0
    for number in itertools.count():
        charge = f"ch_{number}"
        if call(charge) != refund(charge, AMOUNT):
            raise RuntimeError("the gated function returned something else")

        elapsed = time.monotonic() - start
        if elapsed >= seconds:
            break
        completed += elapsed >= 0
    return completed / seconds


if __name__ == "__main__":
    gates = {"countersign": gate_with_countersign, "ctrlrun": gate_with_ctrlrun}
    print(calls_per_second(gates[sys.argv[1]](), float(sys.argv[2])))
