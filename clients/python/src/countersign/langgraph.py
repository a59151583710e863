"""A LangGraph node that runs tools only when approved.

LangGraph runs a node from its start when it resumes. So the node first asks for all of the model's calls,
and interrupts before any has run. Only the gate's answer counts: a value given on resuming is ignored.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from .canonical import digest
from .client import AsyncClient, Client
from .errors import Error, for_agent
from .request import Call, Release, Request

Result = ToolMessage | Command[Any]


def gated_tool_node(
    client: Client | AsyncClient,
    tools: Sequence[BaseTool | Callable[..., Any]],
    *,
    prefix: str = "tool.",
    namespace: str | None = None,
    messages_key: str = "messages",
    **options: Any,
) -> Callable[..., Any]:
    """Stands in for `ToolNode(tools, **options)`. With an `AsyncClient` the node is async.

    A call's action is `prefix` and the tool's name, and its session is the graph's `thread_id`.
    """

    def latest(state: Any) -> tuple[int, AIMessage]:
        if not isinstance(state, list):
            state = state[messages_key] if isinstance(state, dict) else getattr(state, messages_key)
        for place in reversed(range(len(state))):
            if isinstance(state[place], AIMessage):
                return place, state[place]
        raise ValueError(f"there is no AIMessage in the state's {messages_key}")

    def describe(call: ToolCall, state: Any, config: RunnableConfig) -> tuple[Call, str]:
        thread = config.get("configurable", {}).get("thread_id")
        session = None if thread is None else str(thread)
        place, message = latest(state)
        # Some models number their calls afresh in each message.
        key = digest(["langgraph", session, message.id or place, call["id"]])
        return Call(prefix + call["name"], call["args"], namespace, session=session), key

    def wanted(state: Any, config: RunnableConfig) -> list[tuple[Call, str]]:
        known = (call for call in latest(state)[1].tool_calls if call["name"] in node.tools_by_name)
        return [describe(call, state, config) for call in known]

    if isinstance(client, AsyncClient):

        async def guard_async(
            asked: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Result]]
        ) -> Result:
            if asked.tool is None:
                return await execute(asked)
            call, key = describe(asked.tool_call, asked.state, asked.runtime.config)
            async with AsyncExitStack() as stack:
                try:
                    release = await stack.enter_async_context(client.approved(call, key=key, wait=0))
                except (Error, ValueError) as error:
                    return _stopped(asked.tool_call, error)
                return _noted(release, await execute(asked))

        async def run_async(state: Any, config: RunnableConfig) -> Any:
            requests = []
            for call, key in wanted(state, config):
                # The guard meets the same failure, and tells the model.
                with suppress(Error, ValueError):
                    requests.append(await client.ask(call, key))
            _pause_for(requests)
            return await node.ainvoke(state, config)

        node = ToolNode(tools, messages_key=messages_key, awrap_tool_call=guard_async, **options)
        return run_async

    def guard(asked: ToolCallRequest, execute: Callable[[ToolCallRequest], Result]) -> Result:
        if asked.tool is None:
            return execute(asked)
        call, key = describe(asked.tool_call, asked.state, asked.runtime.config)
        with ExitStack() as stack:
            try:
                release = stack.enter_context(client.approved(call, key=key, wait=0))
            except (Error, ValueError) as error:
                return _stopped(asked.tool_call, error)
            return _noted(release, execute(asked))

    def run(state: Any, config: RunnableConfig) -> Any:
        requests = []
        for call, key in wanted(state, config):
            with suppress(Error, ValueError):
                requests.append(client.ask(call, key))
        _pause_for(requests)
        return node.invoke(state, config)

    node = ToolNode(tools, messages_key=messages_key, wrap_tool_call=guard, **options)
    return run


def _pause_for(requests: list[Request]) -> None:
    pending = [
        {"id": it.id, "action": it.action, "link": it.link} for it in requests if it.status == "pending"
    ]
    # `interrupt` returns once for each value that the graph has been resumed with, and then raises.
    while pending:
        interrupt({"countersign": pending})


def _stopped(call: ToolCall, error: Exception) -> ToolMessage:
    return ToolMessage(for_agent(error), name=call["name"], tool_call_id=call["id"], status="error")


def _noted(release: Release, result: Result) -> Result:
    if isinstance(result, ToolMessage) and result.status == "error":
        release.failure = "the tool returned an error"
    return result
