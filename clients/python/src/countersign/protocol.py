"""The agent's side of the approval protocol: submit, wait, consume, and report the outcome.

Each method returns an `Operation`, which does no I/O itself (see `failover`). Two invariants ensure that a
call runs only with approval, and at most once:

- A `Release` is created only from a response that contains a receipt.
- The node returns the same receipt again for the same attempt id. So `acquire` generates that id itself,
  never stores it, and does not accept one from its caller. A second run always has a different id.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable
from urllib.parse import quote

from .canonical import canonical_json, digest
from .errors import Closed, Error, Pending, Refused, Unavailable
from .failover import RETRY_DELAY_SECONDS, NodePool, Operation, Sleep
from .models import Call, Release, Request
from .settings import find_credential, identity_headers

log = logging.getLogger("countersign")

# The duration of one long poll. It also bounds how long a frozen node goes unnoticed.
LONG_POLL_SECONDS = 10
# The most characters in an outcome's detail. At four bytes each, they still fit the node's limit.
MAX_DETAIL_LENGTH = 1000


class ApprovalProtocol:
    def __init__(
        self, url: str | None, api_key: str | None, agent_id: str | None, retry_timeout: float
    ) -> None:
        self.urls, api_key = find_credential(url, api_key)
        self._nodes = NodePool(self.urls, identity_headers(api_key, agent_id))
        self._retry_timeout = retry_timeout

    def submit(self, call: Call, key: str, attempt: str | None = None) -> Operation[Request]:
        """Submits `call` under an idempotency key. With `attempt`, it also consumes an approved request."""
        if not key:
            raise ValueError("the key is empty: give one that names this call")

        fields = {**vars(call), "attempt": attempt}
        body = canonical_json({name: value for name, value in fields.items() if value is not None})
        # Hashing allows the key to be any text of any length, which a header does not.
        headers = {b"idempotency-key": digest(key).encode()}
        return self._nodes.send("POST", "", body=body, headers=headers, retry_timeout=self._retry_timeout)

    def get(self, request_id: str, wait: int = 0, retry_timeout: float | None = None) -> Operation[Request]:
        if retry_timeout is None:
            retry_timeout = self._retry_timeout

        path = f"/{quote(request_id, safe='')}?wait={wait}"
        return self._nodes.send("GET", path, long_poll_seconds=wait, retry_timeout=retry_timeout)

    def cancel(self, request_id: str, reason: str | None) -> Operation[Request]:
        try:
            return (yield from self._post(f"/{quote(request_id, safe='')}/cancel", {"reason": reason}))
        except Refused as error:
            if error.code != "not_pending":
                raise

        # The request is already closed, perhaps by an earlier try whose response was lost.
        return (yield from self.get(request_id))

    def acquire(
        self, call: Call, key: str | None, wait: float | None, on_pending: Callable[[Request], object] | None
    ) -> Operation[Release]:
        """Submits `call`, waits for the decision, and consumes the approval."""
        deadline = math.inf if wait is None else time.monotonic() + wait
        attempt = secrets.token_hex(16)
        idempotency_key = secrets.token_hex(16) if key is None else key

        # Once the request is approved, submitting it again consumes it. If it has lost its quorum by then,
        # it is pending again and the wait continues.
        while True:
            result = yield from self._try_consume(call, idempotency_key, attempt)
            if isinstance(result, Release):
                return result

            request = result
            if request.status == "pending":
                log.info("%s waits for approval at %s", call.action, request.link)
                if on_pending:
                    on_pending(request)
                request = yield from self._wait_for_decision(request, deadline)

            if request.status == "pending":
                if key is not None:
                    raise Pending(request)
                # Without a key the request can never be resumed, so nobody should spend time reviewing it.
                cancelled = yield from self.cancel(request.id, "nobody decided while the agent waited")
                raise Closed(cancelled)
            if request.status not in ("approved", "consumed"):
                raise Closed(request)

    def report_outcome(self, release: Release) -> Operation[None]:
        """Reports how the call went.

        A failure to report is only logged. The call has already run, and an exception would invite the
        caller to run it again.
        """
        if release.failure is None:
            state = "succeeded"
            detail = None
        else:
            state = "failed"
            # The round trip replaces lone surrogates, which JSON cannot carry.
            detail = release.failure[:MAX_DETAIL_LENGTH].encode(errors="replace").decode()

        outcome = {"attempt": release.attempt, "state": state, "detail": detail}
        try:
            yield from self._post(f"/{release.request.id}/outcome", outcome)
        except Error as error:
            log.warning("request %s %s, but that is not recorded: %s", release.request.id, state, error)

    def _try_consume(self, call: Call, key: str, attempt: str) -> Operation[Release | Request]:
        """Submits `call`. Returns a release if the node consumed the request, and the request otherwise."""
        try:
            request = yield from self.submit(call, key, attempt)
        except Refused as error:
            if error.code not in ("quorum_lost", "not_approved"):
                raise
            # These errors do not identify the request, so fetch it by submitting without an attempt.
            return (yield from self.submit(call, key))

        receipt = request.json.pop("receipt", None)
        if request.status == "consumed" and isinstance(receipt, str) and receipt:
            return Release(request, receipt, attempt)
        if request.status in ("approved", "consumed"):
            raise Unavailable(f"the node says that the request is {request.status}, but gave no receipt")
        return request

    def _wait_for_decision(self, request: Request, deadline: float) -> Operation[Request]:
        """Polls until the request is no longer pending, or until `deadline` on the monotonic clock."""
        while request.status == "pending":
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                break

            # Keep retrying through an outage for as long as a decision could still arrive in time.
            until_expiry = request.expires_at.timestamp() - time.time()
            retry_timeout = max(self._retry_timeout, min(remaining, until_expiry))
            request = yield from self.get(request.id, int(min(LONG_POLL_SECONDS, remaining)), retry_timeout)
            if request.status == "pending":
                yield Sleep(RETRY_DELAY_SECONDS)
        return request

    def _post(self, path: str, body: object) -> Operation[Request]:
        return self._nodes.send("POST", path, body=canonical_json(body), retry_timeout=self._retry_timeout)
