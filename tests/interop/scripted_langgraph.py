"""Runs one step of a LangGraph agent: `python -m scripted_langgraph STEP sync|async|send|middleware`.

The steps are:

- `start`: begins the run.
- `resume`: continues from the saved state.
- `force`: continues, after approving the calls through the framework and not through countersign.
- `tamper`: continues with a changed amount.

The program prints the ids of the pending requests if the run pauses, and each call's result if it ends.
"""

import asyncio
import json
import sys

from countersign import AsyncClient, Client
from countersign.langchain import ApprovalMiddleware
from countersign.langgraph import gated_tool_node
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, Send

from scripted_tools import CALLS, lookup, refund


class ScriptedModel(BaseChatModel):
    """A model that first makes the calls in `CALLS`, and then replies with their results."""

    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        results = {
            message.tool_call_id: message.content for message in messages if isinstance(message, ToolMessage)
        }
        if results:
            reply = AIMessage(json.dumps(results))
        else:
            calls = [{"id": call_id, "name": name, "args": args} for call_id, (name, args) in CALLS.items()]
            reply = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


model = ScriptedModel()


def send_each_call(state):
    return [Send("tools", [call]) for call in state["messages"][-1].tool_calls] or END


def build_graph(kind, saver):
    client = AsyncClient(patience=30) if kind in ("async", "middleware") else Client(patience=30)
    if kind == "middleware":
        middleware = [ToolRetryMiddleware(max_retries=0), ApprovalMiddleware(client)]
        return create_agent(model, [lookup, refund], middleware=middleware, checkpointer=saver)

    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_node("tools", gated_tool_node(client, [lookup, refund], handle_tool_errors=True))
    builder.add_edge(START, "model").add_conditional_edges(
        "model", send_each_call if kind == "send" else tools_condition
    )
    builder.add_edge("tools", "model")
    return builder.compile(saver)


async def main(step, kind):
    thread = {"configurable": {"thread_id": "ticket-1"}}
    async with AsyncSqliteSaver.from_conn_string("saved") as saver:
        graph = build_graph(kind, saver)
        if step == "tamper":
            message = (await graph.aget_state(thread)).values["messages"][-1]
            message.tool_calls[0]["args"]["amount"] = 99999
            await graph.aupdate_state(thread, {"messages": message}, as_node="model")
        approvals = {interrupt.id: True for interrupt in (await graph.aget_state(thread)).interrupts}
        graph_input = {"start": {"messages": "Go"}, "force": Command(resume=approvals)}.get(step)
        result = await graph.ainvoke(graph_input, thread)

    if "__interrupt__" in result:
        pending = [
            request for interrupt in result["__interrupt__"] for request in interrupt.value["countersign"]
        ]
        print(json.dumps(sorted(request["id"] for request in pending)))
    else:
        print(result["messages"][-1].content)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
