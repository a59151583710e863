"""Runs one LangGraph tool call under its approval. The LangGraph node and the LangChain middleware share this."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from .canonical import digest
from .client import AsyncClient, Client
from .errors import Error, Pending, message_for_model
from .models import Call, KeyedCall, Release, Request

ToolResult = ToolMessage | Command[Any]
Execute = Callable[[ToolCallRequest], ToolResult]
AsyncExecute = Callable[[ToolCallRequest], Awaitable[ToolResult]]


@dataclass(frozen=True)
class ToolCallGate:
    prefix: str
    namespace: str | None
    messages_key: str = "messages"
    # For how many seconds a pending call waits.
    wait: float | None = 0
    # Whether a call that is then still pending interrupts the graph. Otherwise the model is told.
    interrupts: bool = False

    def to_call(self, request: ToolCallRequest) -> KeyedCall:
        config = request.runtime.config
        thread_id = config.get("configurable", {}).get("thread_id")
        session = None if thread_id is None else str(thread_id)
        tool_call = request.tool_call
        call = Call(self.prefix + tool_call["name"], tool_call["args"], self.namespace, session=session)

        # The key identifies the message too, because some models restart their call ids in each message. Without
        # a message it identifies the graph's task, which stays the same when the graph resumes.
        turn = self._last_ai_message_id(request.state)
        if turn is None:
            turn = config.get("metadata", {}).get("langgraph_checkpoint_ns")
        return KeyedCall(call, digest(["langgraph", session, turn, tool_call["id"]]))

    def run(self, client: Client, request: ToolCallRequest, execute: Execute) -> ToolResult:
        # The exit stack lets the `try` cover the approval but not the tool, whose exceptions must propagate.
        with ExitStack() as stack:
            try:
                keyed = self.to_call(request)
                release = stack.enter_context(client.approved(keyed.call, key=keyed.key, wait=self.wait))
            except (Error, ValueError) as error:
                return self._stop(request, error)
            return _record_failure(release, execute(request))

    async def run_async(
        self, client: AsyncClient, request: ToolCallRequest, execute: AsyncExecute
    ) -> ToolResult:
        async with AsyncExitStack() as stack:
            try:
                keyed = self.to_call(request)
                release = await stack.enter_async_context(
                    client.approved(keyed.call, key=keyed.key, wait=self.wait)
                )
            except (Error, ValueError) as error:
                return self._stop(request, error)
            return _record_failure(release, await execute(request))

    def _stop(self, request: ToolCallRequest, error: Exception) -> ToolMessage:
        if self.interrupts and isinstance(error, Pending):
            interrupt_if_pending([error.request])
        call = request.tool_call
        return ToolMessage(
            message_for_model(error), name=call["name"], tool_call_id=call["id"], status="error"
        )

    def _last_ai_message_id(self, state: Any) -> str | int | None:
        """Returns the id of the model's last message, or else its index among the state's messages."""
        if isinstance(state, list):
            messages = state
        elif isinstance(state, dict):
            messages = state.get(self.messages_key, [])
        else:
            messages = getattr(state, self.messages_key, [])

        for index in reversed(range(len(messages))):
            if isinstance(messages[index], AIMessage):
                return messages[index].id or index
        return None


def interrupt_if_pending(requests: list[Request]) -> None:
    pending = [
        {"id": request.id, "action": request.action, "link": request.link}
        for request in requests
        if request.status == "pending"
    ]
    # `interrupt` returns once for each value that the graph was resumed with, and only then raises. The loop
    # discards those values.
    while pending:
        interrupt({"countersign": pending})


def _record_failure(release: Release, result: ToolResult) -> ToolResult:
    """LangGraph can turn a tool's exception into a result, which would otherwise be reported as a success."""
    if isinstance(result, ToolMessage) and result.status == "error":
        release.failure = "the tool returned an error"
    return result
