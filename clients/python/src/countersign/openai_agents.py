"""Function tools for the OpenAI Agents SDK that run only when they are approved.

The SDK's own approval mechanism is used only to pause and resume the run. Each tool consumes its
countersign approval when it is invoked. So `state.approve` alone runs nothing, and a saved state that is
resumed twice runs each tool only once.
"""

import copy
import json
from contextlib import AsyncExitStack, suppress
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState, SpanError, get_current_span

from .canonical import digest
from .client import AsyncClient
from .errors import Error, Unavailable, message_for_model
from .models import Call, KeyedCall, Release, Request


class Gate:
    """Gates the tools of one run.

    `session` identifies the run, and must be the same when the run is resumed. A call's action is `prefix`
    followed by the tool's name.
    """

    def __init__(
        self, client: AsyncClient, session: str, *, prefix: str = "tool.", namespace: str | None = None
    ) -> None:
        self._client = client
        self._session = session
        self._prefix = prefix
        self._namespace = namespace
        self._gated_names: set[str] = set()

    def tool(self, tool: FunctionTool) -> FunctionTool:
        """Returns a copy of `tool` that interrupts the run while its request is pending."""
        if tool.needs_approval is not False:
            raise ValueError(f"{tool.name} has its own needs_approval: remove it, and let policy decide")
        name = tool.qualified_name

        async def needs_approval(_: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
            # Invoking the tool will meet the same outage, and report it to the model.
            with suppress(Unavailable):
                return await self._pending_request(name, json.dumps(arguments), call_id) is not None
            return False

        async def invoke(context: Any, arguments: str) -> Any:
            # The exit stack lets the `try` cover the approval but not the tool.
            async with AsyncExitStack() as stack:
                try:
                    keyed = self._to_call(name, arguments, context.tool_call_id)
                    approval = self._client.approved(keyed.call, key=keyed.key, wait=0)
                    _record_handled_failure(await stack.enter_async_context(approval))
                except (Error, ValueError) as error:
                    return message_for_model(error)

                # The tool gets the reviewed value and not the model's text, which it might parse differently.
                return await tool.on_invoke_tool(context, json.dumps(keyed.call.arguments))

        gated = copy.copy(tool)
        gated.needs_approval = needs_approval
        gated.on_invoke_tool = invoke
        self._gated_names.add(name)
        return gated

    async def settle(self, state: RunState[Any, Any]) -> list[Request]:
        """Lets the interrupted calls that are decided continue, and returns the requests still pending."""
        pending = []
        for item in state.get_interruptions():
            if item.qualified_name not in self._gated_names:
                continue

            request = await self._pending_request(item.qualified_name, item.arguments, item.call_id)
            if request is None:
                state.approve(item)
            else:
                pending.append(request)
        return pending

    def _to_call(self, name: str, arguments: str | None, call_id: str | None) -> KeyedCall:
        parsed = json.loads((arguments or "").strip() or "{}")
        if not isinstance(parsed, dict):
            raise Error("the arguments must be a JSON object")

        call = Call(self._prefix + name, parsed, self._namespace, session=self._session)
        return KeyedCall(call, digest(["openai-agents", self._session, call_id]))

    async def _pending_request(self, name: str, arguments: str | None, call_id: str | None) -> Request | None:
        """Submits a tool call, and returns its request if that is pending."""
        try:
            keyed = self._to_call(name, arguments, call_id)
            request = await self._client.ask(keyed.call, keyed.key)
        except Unavailable:
            raise
        except (Error, ValueError):
            # Invoking the tool will meet the same error, and report it to the model.
            return None
        return request if request.status == "pending" else None


def _record_handled_failure(release: Release) -> None:
    """Marks `release` as failed if the running tool raises.

    The SDK turns a tool's exception into a result, which would otherwise be reported as a success. The only
    trace that it leaves is an error on the call's span. A span keeps none while tracing is off, so this listens.
    """
    span = get_current_span()
    if span is None:
        return
    set_error = span.set_error

    def record(error: SpanError) -> None:
        release.failure = "the tool raised an exception"
        set_error(error)

    span.set_error = record  # type: ignore[method-assign]
