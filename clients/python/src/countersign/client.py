"""The blocking client and the asyncio client.

Both only perform the I/O that the operations of `protocol` ask for. Neither follows redirects, which could
send the API key to another host.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Self, TypeVar

import httpx

from .failover import Operation, Sleep, StepResult
from .models import Call, Release, Request
from .protocol import ApprovalProtocol
from .settings import http_client

T = TypeVar("T")

_current_release: ContextVar[Release] = ContextVar("countersign_release")


def current_release() -> Release:
    """Returns the release of the enclosing gated call. Its `receipt` can be passed to a tool server."""
    try:
        return _current_release.get()
    except LookupError:
        raise LookupError("this code is not running under a countersign approval") from None


@contextmanager
def _release_scope(release: Release) -> Iterator[None]:
    """Makes `release` the current release, and marks it as failed if the block raises."""
    token = _current_release.set(release)
    try:
        yield
    except Exception as error:
        # Report only the exception's type. Its message may contain a secret, and the audit log is permanent.
        release.failure = release.failure or type(error).__name__
        raise
    finally:
        _current_release.reset(token)


class Client:
    """A blocking client for an agent. It is safe to share between threads.

    `url` and `api_key` default to `COUNTERSIGN_URL` and `COUNTERSIGN_API_KEY`, and then to the saved profile
    `agent`. `url` may list several nodes, separated by commas. `patience` is the retry timeout, in seconds,
    for an API call that gets no valid response. Pass `http` to use your own TLS or proxy settings.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        agent_id: str | None = None,
        patience: float = 10,
        http: httpx.Client | None = None,
    ) -> None:
        self._protocol = ApprovalProtocol(url, api_key, agent_id, patience)
        self._http = http or http_client(self._protocol.urls, httpx.Client, httpx.HTTPTransport)

    def ask(self, call: Call, key: str) -> Request:
        """Submits `call`, or returns the request that was already submitted under `key`.

        Even an approved request does not permit running the call. Use `approved` for that.
        """
        return self._run(self._protocol.submit(call, key))

    def get(self, request_id: str, wait: int = 0) -> Request:
        """Fetches a request. If it is pending, waits up to `wait` seconds (at most 60) for a decision."""
        return self._run(self._protocol.get(request_id, wait))

    def cancel(self, request_id: str, reason: str | None = None) -> Request:
        """Cancels a request if it is still open, and returns its resulting state."""
        return self._run(self._protocol.cancel(request_id, reason))

    @contextmanager
    def approved(
        self,
        call: Call,
        *,
        key: str | None = None,
        wait: float | None = None,
        on_pending: Callable[[Request], object] | None = None,
    ) -> Iterator[Release]:
        """Runs the `with` block once `call` is approved, and reports the outcome. Otherwise raises `Error`.

        With the same `key`, the block runs at most once across all processes. `wait` is a timeout in seconds,
        and by default the wait lasts until the request expires. If the block is interrupted, for example by
        `KeyboardInterrupt`, the outcome stays unknown.
        """
        release = self._run(self._protocol.acquire(call, key, wait, on_pending))
        try:
            with _release_scope(release):
                yield release
        except Exception:
            self._run(self._protocol.report_outcome(release))
            raise
        self._run(self._protocol.report_outcome(release))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, operation: Operation[T]) -> T:
        """Performs each step that the operation yields, until it returns."""
        step_result: StepResult = None
        while True:
            try:
                step = operation.send(step_result)
            except StopIteration as stop:
                result: T = stop.value
                return result

            if isinstance(step, Sleep):
                time.sleep(step.seconds)
                step_result = None
                continue
            try:
                step_result = self._http.send(step.request, follow_redirects=False)
            except httpx.HTTPError as error:
                step_result = error


class AsyncClient:
    """The asyncio version of `Client`. Use an instance from only one event loop."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        agent_id: str | None = None,
        patience: float = 10,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        self._protocol = ApprovalProtocol(url, api_key, agent_id, patience)
        self._http = http or http_client(self._protocol.urls, httpx.AsyncClient, httpx.AsyncHTTPTransport)

    async def ask(self, call: Call, key: str) -> Request:
        """See `Client.ask`."""
        return await self._run(self._protocol.submit(call, key))

    async def get(self, request_id: str, wait: int = 0) -> Request:
        """See `Client.get`."""
        return await self._run(self._protocol.get(request_id, wait))

    async def cancel(self, request_id: str, reason: str | None = None) -> Request:
        """See `Client.cancel`."""
        return await self._run(self._protocol.cancel(request_id, reason))

    @asynccontextmanager
    async def approved(
        self,
        call: Call,
        *,
        key: str | None = None,
        wait: float | None = None,
        on_pending: Callable[[Request], object] | None = None,
    ) -> AsyncIterator[Release]:
        """See `Client.approved`."""
        release = await self._run(self._protocol.acquire(call, key, wait, on_pending))
        try:
            with _release_scope(release):
                yield release
        except Exception:
            await self._run(self._protocol.report_outcome(release))
            raise
        await self._run(self._protocol.report_outcome(release))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, operation: Operation[T]) -> T:
        """Performs each step that the operation yields, until it returns."""
        step_result: StepResult = None
        while True:
            try:
                step = operation.send(step_result)
            except StopIteration as stop:
                result: T = stop.value
                return result

            if isinstance(step, Sleep):
                await asyncio.sleep(step.seconds)
                step_result = None
                continue
            try:
                step_result = await self._http.send(step.request, follow_redirects=False)
            except httpx.HTTPError as error:
                step_result = error
