"""The two clients. Each only carries out the steps of `flow`, and neither follows a redirect."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Self, TypeVar

import httpx

from .flow import Answer, Flow, Flows, Pause
from .request import Call, Release, Request

T = TypeVar("T")

# A proxy from the environment would be shown the API key, and could not reach this machine's loopback.
NO_PROXY = {"all://127.0.0.1": None, "all://localhost": None, "all://[::1]": None}

# Each call that waits holds a connection, and must not keep another from consuming or reporting.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)

_release: ContextVar[Release] = ContextVar("countersign_release")


def current_release() -> Release:
    """The release under which this code runs, with the receipt for a tool server."""
    try:
        return _release.get()
    except LookupError:
        raise LookupError("this code is not running under a countersign approval") from None


@contextmanager
def _running(release: Release) -> Iterator[None]:
    token = _release.set(release)
    try:
        yield
    except Exception as error:
        # Only the type, since a message may hold a secret and the audit log is for ever.
        release.failure = release.failure or type(error).__name__
        raise
    finally:
        _release.reset(token)


class Client:
    """An agent's client, which threads may share.

    `url` (several with commas) and `api_key` default to `COUNTERSIGN_URL` and `COUNTERSIGN_API_KEY`. A call
    that gets no answer is repeated for `patience` seconds. Pass `http` for your own TLS or proxy settings.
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
        self._flows = Flows(url, api_key, agent_id, patience)
        self._http = http or httpx.Client(mounts=NO_PROXY, limits=LIMITS)

    def ask(self, call: Call, key: str) -> Request:
        """Submits `call`, or finds the request made under `key`. This permits nothing: see `approved`."""
        return self._drive(self._flows.ask(call, key))

    def get(self, request_id: str, wait: int = 0) -> Request:
        """Reads a request, waiting up to `wait` seconds (at most 60) for it to stop being pending."""
        return self._drive(self._flows.get(request_id, wait))

    def cancel(self, request_id: str, reason: str | None = None) -> Request:
        """Ends a request that is open, and gives it as it then stands."""
        return self._drive(self._flows.cancel(request_id, reason))

    @contextmanager
    def approved(
        self,
        call: Call,
        *,
        key: str | None = None,
        wait: float | None = None,
        on_pending: Callable[[Request], object] | None = None,
    ) -> Iterator[Release]:
        """Asks, waits and consumes, or raises `Error`. Then runs the block, and reports how it went.

        Under one `key` the block runs at most once, in any process. `wait` is in seconds, and defaults to
        the life of the request. A block that is interrupted leaves the outcome unknown.
        """
        release = self._drive(self._flows.acquire(call, key, wait, on_pending))
        try:
            with _running(release):
                yield release
        except Exception:
            self._drive(self._flows.report(release))
            raise
        self._drive(self._flows.report(release))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drive(self, flow: Flow[T]) -> T:
        answer: Answer = None
        while True:
            try:
                step = flow.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Pause):
                time.sleep(step.seconds)
                answer = None
                continue
            try:
                answer = self._http.send(step.request, follow_redirects=False)
            except httpx.HTTPError as error:
                answer = error


class AsyncClient:
    """`Client` for asyncio, within one event loop."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        agent_id: str | None = None,
        patience: float = 10,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        self._flows = Flows(url, api_key, agent_id, patience)
        self._http = http or httpx.AsyncClient(mounts=NO_PROXY, limits=LIMITS)

    async def ask(self, call: Call, key: str) -> Request:
        """See `Client.ask`."""
        return await self._drive(self._flows.ask(call, key))

    async def get(self, request_id: str, wait: int = 0) -> Request:
        """See `Client.get`."""
        return await self._drive(self._flows.get(request_id, wait))

    async def cancel(self, request_id: str, reason: str | None = None) -> Request:
        """See `Client.cancel`."""
        return await self._drive(self._flows.cancel(request_id, reason))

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
        release = await self._drive(self._flows.acquire(call, key, wait, on_pending))
        try:
            with _running(release):
                yield release
        except Exception:
            await self._drive(self._flows.report(release))
            raise
        await self._drive(self._flows.report(release))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _drive(self, flow: Flow[T]) -> T:
        answer: Answer = None
        while True:
            try:
                step = flow.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
                answer = None
                continue
            try:
                answer = await self._http.send(step.request, follow_redirects=False)
            except httpx.HTTPError as error:
                answer = error
