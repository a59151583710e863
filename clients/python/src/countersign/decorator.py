"""`@gated`: a function that runs only when approved, and with the arguments that people saw."""

import copy
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

from .canonical import canonical, digest
from .client import AsyncClient, Client
from .request import Call, Request

F = TypeVar("F", bound=Callable[..., Any])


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
    """Runs each call of the function under `client.approved`. An `async def` takes an `AsyncClient`.

    The request's arguments are the function's, by name and with their defaults, but for those in `omit`.
    `key` is called like the function, and names the work: calls with one key share one request.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator would run after its outcome was reported: use client.approved in it")
        if inspect.iscoroutinefunction(function) != isinstance(client, AsyncClient):
            raise TypeError("gate an async def with an AsyncClient, and a def with a Client")
        if unknown := set(omit) - set(signature.parameters):
            raise TypeError(f"omit names {sorted(unknown)}, which the function does not take")

        def prepare(*args: Any, **kwargs: Any) -> tuple[inspect.BoundArguments, Call, str | None]:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            shown = {name: value for name, value in bound.arguments.items() if name not in omit}
            for name, value in shown.items():
                try:
                    canonical(value)
                except ValueError as error:
                    raise ValueError(f"argument {name}: {error}, or name it in omit") from None
            # The caller could change its own objects while people review them.
            shown = copy.deepcopy(shown)
            bound.arguments.update(shown)
            call = Call(action, shown, namespace, session=session)
            if key is None:
                return bound, call, None
            if not (named := key(*args, **kwargs)):
                raise ValueError("the key is empty: give one that names this call")
            return bound, call, digest([action, namespace, named])

        if isinstance(client, AsyncClient):

            async def run_async(*args: Any, **kwargs: Any) -> Any:
                bound, call, named = prepare(*args, **kwargs)
                async with client.approved(call, key=named, wait=wait, on_pending=on_pending):
                    return await function(*bound.args, **bound.kwargs)

            return cast(F, functools.wraps(function)(run_async))

        def run(*args: Any, **kwargs: Any) -> Any:
            bound, call, named = prepare(*args, **kwargs)
            with client.approved(call, key=named, wait=wait, on_pending=on_pending):
                return function(*bound.args, **bound.kwargs)

        return cast(F, functools.wraps(function)(run))

    return decorate
