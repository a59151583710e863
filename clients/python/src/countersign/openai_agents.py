"""Function tools of the OpenAI Agents SDK that run only when approved.

The SDK's own approval only pauses and resumes the run. A tool consumes its request as it is invoked, so
`state.approve` alone runs nothing, and a saved state that is resumed twice runs nothing twice.
"""

import copy
import json
from contextlib import AsyncExitStack
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from .canonical import digest
from .client import AsyncClient, current_release
from .errors import Error, for_agent
from .request import Call, Request


class Gate:
    """Gates the tools of one run. `session` names the run, and must be the same when it is resumed.

    A call's action is `prefix` and the tool's name.
    """

    def __init__(
        self, client: AsyncClient, session: str, *, prefix: str = "tool.", namespace: str | None = None
    ) -> None:
        self._client = client
        self._session = session
        self._prefix = prefix
        self._namespace = namespace
        self._names: set[str] = set()

    def tool(self, tool: FunctionTool) -> FunctionTool:
        """A copy of `tool` that interrupts the run while its call is pending."""
        if tool.needs_approval is not False:
            raise ValueError(f"{tool.name} has its own needs_approval: remove it, and let policy decide")
        name = tool.qualified_name

        async def needs_approval(_: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
            return await self._pending(name, json.dumps(arguments), call_id) is not None

        # The SDK turns a tool's exception into a result, which would be reported as a success.
        async def note_failure(context: RunContextWrapper[Any], error: Exception) -> str:
            current_release().failure = type(error).__name__
            result = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if result is None:
                raise error
            return result

        inner = copy.copy(tool)
        set_function_tool_failure_error_function(inner, note_failure)

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            async with AsyncExitStack() as stack:
                try:
                    call, key = self._describe(name, arguments, context.tool_call_id)
                    await stack.enter_async_context(self._client.approved(call, key=key, wait=0))
                except (Error, ValueError) as error:
                    return for_agent(error)
                # Written out again, so that the tool cannot read the model's text in another way.
                return await inner.on_invoke_tool(context, json.dumps(call.arguments))

        gated = copy.copy(tool)
        gated.needs_approval, gated.on_invoke_tool = needs_approval, invoke
        self._names.add(name)
        return gated

    async def settle(self, state: RunState[Any, Any]) -> list[Request]:
        """Lets each interrupted call go on that no longer waits, and gives the requests that still do."""
        waiting = []
        for item in state.get_interruptions():
            if item.qualified_name in self._names:
                if request := await self._pending(item.qualified_name, item.arguments, item.call_id):
                    waiting.append(request)
                else:
                    state.approve(item)
        return waiting

    def _describe(self, name: str, arguments: str | None, call_id: str | None) -> tuple[Call, str]:
        parsed = json.loads((arguments or "").strip() or "{}")
        if not isinstance(parsed, dict):
            raise Error("the arguments must be a JSON object")
        call = Call(self._prefix + name, parsed, self._namespace, session=self._session)
        return call, digest(["openai-agents", self._session, call_id])

    async def _pending(self, name: str, arguments: str | None, call_id: str | None) -> Request | None:
        try:
            request = await self._client.ask(*self._describe(name, arguments, call_id))
        except (Error, ValueError):
            # Invoking the tool meets the same failure, and tells the model.
            return None
        return request if request.status == "pending" else None
