"""The `@gated` decorator, which runs a function only when approved, and with the reviewed arguments."""

import copy
import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from .canonical import canonical_json, digest
from .client import AsyncClient, Client
from .models import Call, Request

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Invocation:
    """One call of a gated function: what is submitted, and the arguments that the function will receive."""

    call: Call
    key: str | None
    arguments: inspect.BoundArguments


def gated(
    client: Client | AsyncClient,
    action: str,
    *,
    key: Callable[..., str] | None = None,
    omit: Collection[str] = (),
    namespace: str | None = None,
    session: str | None = None,
    wait: float | None = None,
    on_pending: Callable[[Request], object] | None = None,
) -> Callable[[F], F]:
    """Runs each call of the decorated function inside `client.approved`.

    The function's arguments are submitted by name, including defaults, except for those listed in `omit`.
    `key` receives the same arguments as the function and returns an idempotency key: calls with the same
    key share one request. An `async def` requires an `AsyncClient`.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator would run after its outcome was reported: use client.approved in it")
        if inspect.iscoroutinefunction(function) != isinstance(client, AsyncClient):
            raise TypeError("gate an async def with an AsyncClient, and a def with a Client")
        if unknown := set(omit) - set(signature.parameters):
            raise TypeError(f"omit names {sorted(unknown)}, which the function does not take")

        def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Invocation:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            reviewed = _copy_for_review(bound.arguments, omit)
            bound.arguments.update(reviewed)

            call = Call(action, reviewed, namespace, session=session)
            if key is None:
                return _Invocation(call, None, bound)

            user_key = key(*args, **kwargs)
            if not user_key:
                raise ValueError("the key is empty: give one that names this call")
            # The action and namespace keep two functions' keys from colliding.
            return _Invocation(call, digest([action, namespace, user_key]), bound)

        if isinstance(client, AsyncClient):

            @functools.wraps(function)
            async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
                invocation = prepare(args, kwargs)
                async with client.approved(
                    invocation.call, key=invocation.key, wait=wait, on_pending=on_pending
                ):
                    return await function(*invocation.arguments.args, **invocation.arguments.kwargs)

            return cast(F, async_wrapper)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            invocation = prepare(args, kwargs)
            with client.approved(invocation.call, key=invocation.key, wait=wait, on_pending=on_pending):
                return function(*invocation.arguments.args, **invocation.arguments.kwargs)

        return cast(F, wrapper)

    return decorate


def _copy_for_review(arguments: dict[str, Any], omit: Collection[str]) -> dict[str, Any]:
    """Checks that the arguments are JSON, and copies them so that the caller cannot change them later."""
    reviewed = {name: value for name, value in arguments.items() if name not in omit}
    for name, value in reviewed.items():
        try:
            canonical_json(value)
        except ValueError as error:
            raise ValueError(f"argument {name}: {error}, or name it in omit") from None
    return copy.deepcopy(reviewed)
