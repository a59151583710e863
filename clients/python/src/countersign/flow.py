"""The conversation with the nodes, without I/O, so that both clients share it.

A flow yields a `Send` or a `Pause`, and is sent the response or the transport's error. Only a receipt
makes a `Release`. The node gives the same receipt again to the same attempt, so an attempt is made inside
`acquire`, is never stored, and cannot be supplied: a second run always brings another.
"""

import logging
import math
import os
import secrets
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote, urlsplit

import httpx

from .canonical import canonical, digest
from .errors import Closed, Error, Pending, Refused, Unavailable, refusal
from .request import Call, Release, Request

log = logging.getLogger("countersign")

# Seconds that one long poll lasts. It is also how soon a node that has frozen is noticed.
POLL = 10
# Seconds before asking again.
PAUSE = 0.25
# Seconds that a node has to answer, beyond any long poll.
ANSWER_LIMIT = 10.0
# Leaves time to try a few other nodes when one's packets vanish.
CONNECT_LIMIT = 3.0
# Characters of an outcome's detail, which at four bytes each fit the node's limit.
DETAIL_LIMIT = 1000
# Refusals that trying again can cure.
PASSING = {"overloaded", "quota_exceeded", "timeout", "unavailable"}


@dataclass(frozen=True)
class Send:
    request: httpx.Request


@dataclass(frozen=True)
class Pause:
    seconds: float


T = TypeVar("T")
Answer = httpx.Response | httpx.HTTPError | None
Flow = Generator[Send | Pause, Answer, T]


def node_urls(urls: str | None) -> list[str]:
    """One URL or several with commas, by default from the environment."""
    found = [url.strip().rstrip("/") for url in _setting(urls, "url").rstrip(",").split(",")]
    for parts in map(urlsplit, found):
        extras = parts.query or parts.fragment or "@" in parts.netloc
        if parts.scheme not in ("http", "https") or not parts.hostname or extras:
            # Not quoted, since it may be an invite link or hold a password.
            raise ValueError(
                "a node's URL must be http://HOST:PORT or https://HOST, with no user, query or #"
            )
    return found


def _setting(given: str | None, name: str) -> str:
    variable = f"COUNTERSIGN_{name.upper()}"
    value = (os.environ.get(variable, "") if given is None else given).strip()
    if not value:
        raise ValueError(f"pass {name}, or set {variable}")
    return value


def _header(name: str, value: str) -> bytes:
    if not value.isprintable():
        raise ValueError(f"{name} has a control or invisible character in it: remove that")
    return value.encode()


def _read(answer: Answer, url: str) -> Request | Error:
    if not isinstance(answer, httpx.Response):
        return Unavailable(f"no node answered: {url}: {str(answer) or type(answer).__name__}")
    try:
        reply = answer.json()
        if answer.status_code in (200, 201):
            return Request.read(reply, url)
        return refusal(str(reply["code"]), str(reply["error"]))
    except (ValueError, LookupError, TypeError):
        return Unavailable(f"{url} answered {answer.status_code} with something that is not countersign's")


class Flows:
    def __init__(self, url: str | None, api_key: str | None, agent_id: str | None, patience: float) -> None:
        self._urls = node_urls(url)
        self._preferred = 0
        self._patience = patience
        self._headers = {b"x-api-key": _header("api_key", _setting(api_key, "api_key"))}
        if agent_id is not None:
            self._headers[b"x-agent-id"] = _header("agent_id", agent_id)

    def ask(self, call: Call, key: str, attempt: str | None = None) -> Flow[Request]:
        if not key:
            raise ValueError("the key is empty: give one that names this call")
        body = canonical({**vars(call), "attempt": attempt})
        # Hashed, so that a key may be any text of any length.
        return self._call("POST", "", body, {b"idempotency-key": digest(key).encode()})

    def get(self, request_id: str, wait: int = 0, patience: float | None = None) -> Flow[Request]:
        return self._call("GET", f"/{quote(request_id, safe='')}?wait={wait}", wait=wait, patience=patience)

    def cancel(self, request_id: str, reason: str | None) -> Flow[Request]:
        try:
            body = canonical({"reason": reason})
            return (yield from self._call("POST", f"/{quote(request_id, safe='')}/cancel", body))
        except Refused as error:
            # It has ended already, perhaps by this very call, whose reply was lost.
            if error.code != "not_pending":
                raise
        return (yield from self.get(request_id))

    def acquire(
        self, call: Call, key: str | None, wait: float | None, on_pending: Callable[[Request], object] | None
    ) -> Flow[Release]:
        deadline = math.inf if wait is None else time.monotonic() + wait
        attempt = secrets.token_hex(16)
        own_key = secrets.token_hex(16) if key is None else key
        while True:
            try:
                request = yield from self.ask(call, own_key, attempt)
            except Refused as error:
                # These are about consuming, and do not name the request.
                if error.code not in ("quorum_lost", "not_approved"):
                    raise
                request = yield from self.ask(call, own_key)
            else:
                receipt = request.json.pop("receipt", None)
                if request.status == "consumed" and isinstance(receipt, str) and receipt:
                    return Release(request, receipt, attempt)
                if request.status in ("approved", "consumed"):
                    raise Unavailable(
                        f"the node says that the request is {request.status}, but gave no receipt"
                    )
            if request.status == "pending":
                log.info("%s waits for approval at %s", call.action, request.link)
                if on_pending:
                    on_pending(request)
                request = yield from self._wait(request, deadline)
            if request.status == "pending":
                if key is not None:
                    raise Pending(request)
                # Without a key nothing could pick it up, so nobody should spend time on it.
                raise Closed((yield from self.cancel(request.id, "nobody decided while the agent waited")))
            if request.status not in ("approved", "consumed"):
                raise Closed(request)

    def _wait(self, request: Request, deadline: float) -> Flow[Request]:
        while request.status == "pending" and (left := deadline - time.monotonic()) > 0:
            # An outage is ridden out for as long as there is something to wait for.
            patience = max(self._patience, min(left, request.expires_at.timestamp() - time.time()))
            request = yield from self.get(request.id, int(min(POLL, left)), patience)
            if request.status == "pending":
                yield Pause(PAUSE)
        return request

    def report(self, release: Release) -> Flow[None]:
        """The call has run, so a report that fails is logged: raising would invite another run."""
        detail = release.failure and release.failure[:DETAIL_LIMIT].encode(errors="replace").decode()
        state = "succeeded" if detail is None else "failed"
        body = canonical({"attempt": release.attempt, "state": state, "detail": detail})
        try:
            yield from self._call("POST", f"/{release.request.id}/outcome", body)
        except Error as error:
            log.warning("request %s %s, but that is not recorded: %s", release.request.id, state, error)

    def _call(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        headers: dict[bytes, bytes] | None = None,
        wait: int = 0,
        patience: float | None = None,
    ) -> Flow[Request]:
        """Tries each node in turn, at least once. Every call that is made here is safe to repeat."""
        until = time.monotonic() + (self._patience if patience is None else patience)
        timeout = httpx.Timeout(wait + ANSWER_LIMIT, connect=CONNECT_LIMIT).as_dict()
        while True:
            first = self._preferred
            for place in [*range(first, len(self._urls)), *range(first)]:
                url = self._urls[place]
                sent = httpx.Request(
                    method,
                    f"{url}/api/v1/approvals{path}",
                    content=body,
                    headers={**self._headers, **(headers or {}), b"content-type": b"application/json"},
                    extensions={"timeout": timeout},
                )
                result = _read((yield Send(sent)), url)
                if isinstance(result, Request):
                    self._preferred = place
                    return result
                if isinstance(result, Refused) and result.code not in PASSING:
                    raise result
                failure = result
            if time.monotonic() >= until:
                raise failure
            yield Pause(PAUSE)
