"""A LangGraph node that runs tools only when they are approved.

When a graph resumes, LangGraph runs the interrupted node again from its start. The node therefore works in
two phases. First it submits all of the model's tool calls, and interrupts the graph while any is pending.
Only then does it run the tools, each of which consumes its own approval. A value passed to
`Command(resume=...)` is ignored, because only countersign can approve a call.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from .canonical import digest
from .client import AsyncClient, Client
from .errors import Error, message_for_model
from .models import Call, KeyedCall, Release, Request

ToolResult = ToolMessage | Command[Any]
Tools = Sequence[BaseTool | Callable[..., Any]]


def gated_tool_node(
    client: Client | AsyncClient,
    tools: Tools,
    *,
    prefix: str = "tool.",
    namespace: str | None = None,
    messages_key: str = "messages",
    **options: Any,
) -> Callable[..., Any]:
    """A replacement for `ToolNode(tools, **options)`. With an `AsyncClient`, the node is async.

    A call's action is `prefix` followed by the tool's name, and its session is the graph's `thread_id`.
    """
    mapper = _CallMapper(prefix, namespace, messages_key)
    if isinstance(client, AsyncClient):
        return _async_node(client, tools, mapper, options)
    return _sync_node(client, tools, mapper, options)


@dataclass(frozen=True)
class _CallMapper:
    """Turns the tool calls in a graph's state into countersign calls."""

    prefix: str
    namespace: str | None
    messages_key: str

    def all_calls(self, tool_node: ToolNode, state: Any, config: RunnableConfig) -> list[KeyedCall]:
        """Maps the calls in the model's last message, except for calls to tools that do not exist."""
        _, message = self._last_ai_message(state)
        return [
            self.one_call(tool_call, state, config)
            for tool_call in message.tool_calls
            if tool_call["name"] in tool_node.tools_by_name
        ]

    def one_call(self, tool_call: ToolCall, state: Any, config: RunnableConfig) -> KeyedCall:
        thread_id = config.get("configurable", {}).get("thread_id")
        session = None if thread_id is None else str(thread_id)
        call = Call(self.prefix + tool_call["name"], tool_call["args"], self.namespace, session=session)

        # The key identifies the message too, because some models restart their call ids in each message.
        index, message = self._last_ai_message(state)
        key = digest(["langgraph", session, message.id or index, tool_call["id"]])
        return KeyedCall(call, key)

    def _last_ai_message(self, state: Any) -> tuple[int, AIMessage]:
        """Returns the model's last message, after its index among the state's messages."""
        if isinstance(state, list):
            messages = state
        elif isinstance(state, dict):
            messages = state[self.messages_key]
        else:
            messages = getattr(state, self.messages_key)

        for index in reversed(range(len(messages))):
            if isinstance(messages[index], AIMessage):
                return index, messages[index]
        raise ValueError(f"there is no AIMessage in the state's {self.messages_key}")


def _sync_node(
    client: Client, tools: Tools, mapper: _CallMapper, options: dict[str, Any]
) -> Callable[..., Any]:
    def run_tool(
        tool_request: ToolCallRequest, execute: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        if tool_request.tool is None:
            # The tool does not exist, so `execute` only returns LangGraph's error message.
            return execute(tool_request)

        keyed = mapper.one_call(tool_request.tool_call, tool_request.state, tool_request.runtime.config)
        # The exit stack lets the `try` cover the approval but not the tool, whose exceptions must propagate.
        with ExitStack() as stack:
            try:
                release = stack.enter_context(client.approved(keyed.call, key=keyed.key, wait=0))
            except (Error, ValueError) as error:
                return _error_message(tool_request.tool_call, error)

            result = execute(tool_request)
            _record_failure(release, result)
            return result

    tool_node = ToolNode(tools, messages_key=mapper.messages_key, wrap_tool_call=run_tool, **options)

    def run(state: Any, config: RunnableConfig) -> Any:
        requests = []
        for keyed in mapper.all_calls(tool_node, state, config):
            # `run_tool` will meet the same error, and report it to the model.
            with suppress(Error, ValueError):
                requests.append(client.ask(keyed.call, keyed.key))

        _interrupt_if_pending(requests)
        return tool_node.invoke(state, config)

    return run


def _async_node(
    client: AsyncClient, tools: Tools, mapper: _CallMapper, options: dict[str, Any]
) -> Callable[..., Any]:
    """The same as `_sync_node`, with asyncio."""

    async def run_tool(
        tool_request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        if tool_request.tool is None:
            return await execute(tool_request)

        keyed = mapper.one_call(tool_request.tool_call, tool_request.state, tool_request.runtime.config)
        async with AsyncExitStack() as stack:
            try:
                release = await stack.enter_async_context(client.approved(keyed.call, key=keyed.key, wait=0))
            except (Error, ValueError) as error:
                return _error_message(tool_request.tool_call, error)

            result = await execute(tool_request)
            _record_failure(release, result)
            return result

    tool_node = ToolNode(tools, messages_key=mapper.messages_key, awrap_tool_call=run_tool, **options)

    async def run_async(state: Any, config: RunnableConfig) -> Any:
        requests = []
        for keyed in mapper.all_calls(tool_node, state, config):
            with suppress(Error, ValueError):
                requests.append(await client.ask(keyed.call, keyed.key))

        _interrupt_if_pending(requests)
        return await tool_node.ainvoke(state, config)

    return run_async


def _interrupt_if_pending(requests: list[Request]) -> None:
    pending = [
        {"id": request.id, "action": request.action, "link": request.link}
        for request in requests
        if request.status == "pending"
    ]
    # `interrupt` returns once for each value that the graph was resumed with, and only then raises. The loop
    # discards those values.
    while pending:
        interrupt({"countersign": pending})


def _error_message(tool_call: ToolCall, error: Exception) -> ToolMessage:
    return ToolMessage(
        message_for_model(error), name=tool_call["name"], tool_call_id=tool_call["id"], status="error"
    )


def _record_failure(release: Release, result: ToolResult) -> None:
    """LangGraph can turn a tool's exception into a result, which would otherwise be reported as a success."""
    if isinstance(result, ToolMessage) and result.status == "error":
        release.failure = "the tool returned an error"
