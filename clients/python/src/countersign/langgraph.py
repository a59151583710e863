"""A LangGraph node that runs tools only when they are approved.

When a graph resumes, LangGraph runs the interrupted node again from its start. The node therefore works in
two phases. First it submits all of the model's tool calls, and interrupts the graph while any is pending.
Only then does it run the tools, each of which consumes its own approval. A value passed to
`Command(resume=...)` is ignored, because only countersign can approve a call.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from .client import AsyncClient, Client
from .errors import Error
from .tool_calls import AsyncExecute, Execute, ToolCallGate, ToolResult, interrupt_if_pending

Tools = Sequence[BaseTool | Callable[..., Any]]

_found_calls: ContextVar[list[ToolCallRequest]] = ContextVar("countersign_found_calls")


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
    gate = ToolCallGate(prefix, namespace, messages_key)
    finder = ToolNode(tools, messages_key=messages_key, wrap_tool_call=_note_call)
    options["messages_key"] = messages_key
    if isinstance(client, AsyncClient):
        return _async_node(client, gate, finder, options)
    return _sync_node(client, gate, finder, options)


def _note_call(request: ToolCallRequest, _: Execute) -> ToolMessage:
    if request.tool is not None:
        _found_calls.get().append(request)
    return ToolMessage("", tool_call_id=request.tool_call["id"])


def _find_calls(finder: ToolNode, state: Any, config: RunnableConfig) -> list[ToolCallRequest]:
    """Lists the calls to existing tools, in order. A `ToolNode` that runs nothing finds them in any kind of input."""
    found: list[ToolCallRequest] = []
    _found_calls.set(found)
    finder.invoke(state, {**config, "max_concurrency": 1})
    return found


def _sync_node(
    client: Client, gate: ToolCallGate, finder: ToolNode, options: dict[str, Any]
) -> Callable[..., Any]:
    def run_tool(request: ToolCallRequest, execute: Execute) -> ToolResult:
        # If the tool does not exist, `execute` only returns LangGraph's error message.
        return execute(request) if request.tool is None else gate.run(client, request, execute)

    tool_node = ToolNode(list(finder.tools_by_name.values()), wrap_tool_call=run_tool, **options)

    def run(state: Any, config: RunnableConfig) -> Any:
        requests = []
        for found in _find_calls(finder, state, config):
            # `run_tool` will meet the same error, and report it to the model.
            with suppress(Error, ValueError):
                keyed = gate.to_call(found)
                requests.append(client.ask(keyed.call, keyed.key))

        interrupt_if_pending(requests)
        return tool_node.invoke(state, config)

    return run


def _async_node(
    client: AsyncClient, gate: ToolCallGate, finder: ToolNode, options: dict[str, Any]
) -> Callable[..., Any]:
    """The same as `_sync_node`, with asyncio."""

    async def run_tool(request: ToolCallRequest, execute: AsyncExecute) -> ToolResult:
        return await (execute(request) if request.tool is None else gate.run_async(client, request, execute))

    tool_node = ToolNode(list(finder.tools_by_name.values()), awrap_tool_call=run_tool, **options)

    async def run_async(state: Any, config: RunnableConfig) -> Any:
        requests = []
        for found in _find_calls(finder, state, config):
            with suppress(Error, ValueError):
                keyed = gate.to_call(found)
                requests.append(await client.ask(keyed.call, keyed.key))

        interrupt_if_pending(requests)
        return await tool_node.ainvoke(state, config)

    return run_async
