"""One step of an OpenAI Agents SDK run, as a process: `start`, `force`, `tamper` or `resume`.

It prints the requests that it is paused for, or each call's result.
"""

import asyncio
import json
import sys
from pathlib import Path

from agents import Agent, Model, ModelResponse, Runner, RunState, Usage, function_tool, set_tracing_disabled
from agents.testing import assistant_message, function_call
from countersign import AsyncClient
from countersign.openai_agents import Gate

from scripted_tools import CALLS, lookup, refund

set_tracing_disabled(True)


class Scripted(Model):
    """Makes its calls, and then repeats their results."""

    async def get_response(self, system_instructions, input, *_, **__):
        results = {it["call_id"]: it["output"] for it in input if it.get("type") == "function_call_output"}
        calls = [function_call(name, arguments, call_id=id) for id, (name, arguments) in CALLS.items()]
        return ModelResponse([assistant_message(json.dumps(results))] if results else calls, Usage(), None)

    stream_response = None


model = Scripted()


async def main(step):
    gate, saved = Gate(AsyncClient(patience=30), "ticket-1"), Path("saved")
    tools = [function_tool(it, failure_error_function=lambda _, error: str(error)) for it in (lookup, refund)]
    agent = Agent("billing", model=model, tools=[gate.tool(tool) for tool in tools])
    given = "Go"
    if step == "tamper":
        # The SDK itself refuses a saved state that was edited, so this run is retried with another amount.
        CALLS["call"][1]["amount"] = 99999
    elif step != "start":
        given = await RunState.from_string(agent, saved.read_text())
        await gate.settle(given)
        if step == "force":
            for item in given.get_interruptions():
                given.approve(item)
    result = await Runner.run(agent, given)
    if result.interruptions:
        state = result.to_state()
        saved.write_text(state.to_string())
        print(json.dumps([request.id for request in await gate.settle(state)]))
    else:
        print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
