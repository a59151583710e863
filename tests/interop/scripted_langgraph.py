"""One step of a LangGraph agent, as a process: `start`, `force`, `tamper` or `resume`, `sync` or `async`.

It prints the requests that it is paused for, or each call's result.
"""

import asyncio
import json
import sys

from countersign import AsyncClient, Client
from countersign.langgraph import gated_tool_node
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command

from scripted_tools import CALLS, lookup, refund


class Scripted(BaseChatModel):
    """Makes its calls, and then repeats their results."""

    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools):
        return self

    def _generate(self, messages, *_, **__):
        results = {it.tool_call_id: it.content for it in messages if isinstance(it, ToolMessage)}
        calls = [{"id": id, "name": name, "args": arguments} for id, (name, arguments) in CALLS.items()]
        message = AIMessage(json.dumps(results)) if results else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


model = Scripted()


async def main(step, flavour):
    client = AsyncClient(patience=30) if flavour == "async" else Client(patience=30)
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_node("tools", gated_tool_node(client, [lookup, refund], handle_tool_errors=True))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    thread = {"configurable": {"thread_id": "ticket-1"}}
    async with AsyncSqliteSaver.from_conn_string("saved") as saver:
        graph = builder.compile(saver)
        if step == "tamper":
            message = (await graph.aget_state(thread)).values["messages"][-1]
            message.tool_calls[0]["args"]["amount"] = 99999
            await graph.aupdate_state(thread, {"messages": message}, as_node="model")
        given = {"start": {"messages": "Go"}, "force": Command(resume=True)}.get(step)
        result = await graph.ainvoke(given, thread)
    if "__interrupt__" in result:
        print(json.dumps([request["id"] for request in result["__interrupt__"][0].value["countersign"]]))
    else:
        print(result["messages"][-1].content)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
