"""Runs one step of an OpenAI Agents SDK agent: `python -m scripted_openai STEP`.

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
from pathlib import Path

from agents import Agent, Model, ModelResponse, Runner, RunState, Usage, function_tool, set_tracing_disabled
from agents.testing import assistant_message, function_call
from countersign import AsyncClient
from countersign.openai_agents import Gate

from scripted_tools import CALLS, lookup, refund

set_tracing_disabled(True)


class ScriptedModel(Model):
    """A model that first makes the calls in `CALLS`, and then replies with their results."""

    async def get_response(self, system_instructions, input, *_, **__):
        results = {
            item["call_id"]: item["output"] for item in input if item.get("type") == "function_call_output"
        }
        if results:
            output = [assistant_message(json.dumps(results))]
        else:
            output = [function_call(name, args, call_id=call_id) for call_id, (name, args) in CALLS.items()]
        return ModelResponse(output, Usage(), None)

    stream_response = None


model = ScriptedModel()


async def main(step):
    gate = Gate(AsyncClient(patience=30), "ticket-1")
    saved = Path("saved")
    tools = [
        function_tool(tool, failure_error_function=lambda _, error: str(error)) for tool in (lookup, refund)
    ]
    agent = Agent("billing", model=model, tools=[gate.tool(tool) for tool in tools])

    run_input = "Go"
    if step == "tamper":
        # The SDK rejects an edited state, so the run starts again with the same call id and another amount.
        CALLS["call"][1]["amount"] = 99999
    elif step != "start":
        run_input = await RunState.from_string(agent, saved.read_text())
        await gate.settle(run_input)
        if step == "force":
            for item in run_input.get_interruptions():
                run_input.approve(item)

    result = await Runner.run(agent, run_input)
    if result.interruptions:
        state = result.to_state()
        saved.write_text(state.to_string())
        print(json.dumps([request.id for request in await gate.settle(state)]))
    else:
        print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
