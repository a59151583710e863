"""Sends one API call, with retries and failover between nodes, without doing any I/O itself.

An operation is a generator. It yields a `Send` or a `Sleep`, and is resumed with the result of that step.
`Client` performs the steps with blocking I/O and `AsyncClient` with asyncio, so both share all the logic.
"""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

import httpx

from .errors import Error, Refused, Unavailable, error_from_response
from .models import Request

RETRY_DELAY_SECONDS = 0.25
# The time that a node has to respond, in addition to the duration of a long poll.
RESPONSE_TIMEOUT_SECONDS = 10.0
# Short enough to leave time for a few other nodes when packets to one node are dropped.
CONNECT_TIMEOUT_SECONDS = 3.0
RETRYABLE_CODES = {"overloaded", "quota_exceeded", "timeout", "unavailable"}


@dataclass(frozen=True)
class Send:
    """A step whose result is the response to `request`, or the transport's error."""

    request: httpx.Request


@dataclass(frozen=True)
class Sleep:
    """A step whose result is `None`."""

    seconds: float


T = TypeVar("T")
StepResult = httpx.Response | httpx.HTTPError | None
Operation = Generator[Send | Sleep, StepResult, T]


class NodePool:
    """The nodes that a client can use. An API call starts with the node that last responded."""

    def __init__(self, urls: list[str], headers: dict[bytes, bytes]) -> None:
        self._urls = urls
        self._headers = headers
        self._preferred_index = 0

    def send(
        self,
        method: str,
        path: str,
        *,
        retry_timeout: float,
        body: bytes = b"",
        headers: dict[bytes, bytes] | None = None,
        long_poll_seconds: int = 0,
    ) -> Operation[Request]:
        """Sends an idempotent API call to `path` under `/api/v1/approvals`.

        It tries every node at least once, and keeps trying for `retry_timeout` seconds.
        """
        deadline = time.monotonic() + retry_timeout
        timeout = httpx.Timeout(long_poll_seconds + RESPONSE_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS)
        all_headers = {**self._headers, **(headers or {}), b"content-type": b"application/json"}

        while True:
            for index in self._indexes_by_preference():
                url = self._urls[index]
                response = yield Send(
                    httpx.Request(
                        method,
                        f"{url}/api/v1/approvals{path}",
                        content=body,
                        headers=all_headers,
                        extensions={"timeout": timeout.as_dict()},
                    )
                )

                result = _parse_response(response, url)
                if isinstance(result, Request):
                    self._preferred_index = index
                    return result
                if isinstance(result, Refused) and result.code not in RETRYABLE_CODES:
                    raise result
                last_error = result

            if time.monotonic() >= deadline:
                raise last_error
            yield Sleep(RETRY_DELAY_SECONDS)

    def _indexes_by_preference(self) -> list[int]:
        first = self._preferred_index
        return [*range(first, len(self._urls)), *range(first)]


def _parse_response(response: StepResult, url: str) -> Request | Error:
    if not isinstance(response, httpx.Response):
        return Unavailable(f"no node answered: {url}: {str(response) or type(response).__name__}")

    try:
        body = response.json()
        if response.status_code in (200, 201):
            return Request.from_response(body, url)
        return error_from_response(str(body["code"]), str(body["error"]))
    except (ValueError, LookupError, TypeError):
        return Unavailable(f"{url} answered {response.status_code} with something that is not countersign's")
