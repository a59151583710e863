"""Middleware for LangChain's `create_agent`, which runs the agent's tools only when they are approved."""

from langchain.agents.middleware import AgentMiddleware
from langgraph.prebuilt.tool_node import ToolCallRequest

from .client import AsyncClient, Client
from .tool_calls import AsyncExecute, Execute, ToolCallGate, ToolResult


class ApprovalMiddleware(AgentMiddleware):
    """Gates every tool of an agent. List it last, so that no other middleware changes a call after its approval.

    A pending call waits for `wait` seconds, or with `None` until it is decided, and then interrupts the agent.
    A call's action is `prefix` followed by the tool's name, and its session is the `thread_id`.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        *,
        prefix: str = "tool.",
        namespace: str | None = None,
        wait: float | None = 0,
    ) -> None:
        super().__init__()
        self._client = client
        self._gate = ToolCallGate(prefix, namespace, wait=wait, interrupts=True)

    # A call to a tool that the agent lacks is gated too, because other middleware can supply the tool.
    def wrap_tool_call(self, request: ToolCallRequest, handler: Execute) -> ToolResult:
        if not isinstance(self._client, Client):
            raise TypeError("this agent is run without asyncio: give ApprovalMiddleware a Client")
        return self._gate.run(self._client, request, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncExecute) -> ToolResult:
        if not isinstance(self._client, AsyncClient):
            raise TypeError("this agent is run with asyncio: give ApprovalMiddleware an AsyncClient")
        return await self._gate.run_async(self._client, request, handler)
