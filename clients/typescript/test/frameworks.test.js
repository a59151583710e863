// Each step of a run builds its own gate and tools from the saved state, as another process would.

import assert from "node:assert/strict";
import { describe, mock, test } from "node:test";

import { Agent, run, RunState } from "@openai/agents";
import { generateText, stepCountIs, tool } from "ai";
import { Client, releaseOf, Unavailable } from "countersign";
import { Gate as AiGate } from "countersign/ai";
import { Gate as AgentsGate } from "countersign/openai-agents";
import { z } from "zod";

import { setUp } from "./harness.js";
import { agentsModel, aiModel } from "./scripted-models.js";

const SCHEMA = z.object({ charge: z.string(), amount: z.number() });

/** A step returns `{ saved }` if the run is paused, and otherwise the model's `{ answer }`. */
const STEPS = {
  async "Vercel's AI SDK"(client, execute, { saved, bypassesGate }) {
    const gate = new AiGate(client, { session: "ticket" });
    const tools = gate.tools({ refund: tool({ inputSchema: SCHEMA, execute }) });
    const messages = saved ? JSON.parse(saved) : [{ role: "user", content: "Refund ch_1" }];
    if (bypassesGate) {
      const { approvalId } = messages.at(-1).content.at(-1);
      messages.push({ role: "tool", content: [{ type: "tool-approval-response", approvalId, approved: true }] });
    } else if ((await gate.settle(messages)).length > 0) {
      return { saved };
    }
    const result = await generateText({ model: aiModel, tools, messages, stopWhen: stepCountIs(5) });
    return result.text
      ? { answer: result.text }
      : { saved: JSON.stringify([...messages, ...result.response.messages]) };
  },

  async "the OpenAI Agents SDK"(client, execute, { saved, bypassesGate }) {
    const gate = new AgentsGate(client, { session: "ticket" });
    const refund = gate.tool({ name: "refund", description: "", parameters: SCHEMA, execute });
    const agent = new Agent({ name: "billing", model: agentsModel, tools: [refund] });
    const state = saved && (await RunState.fromString(agent, saved));
    if (bypassesGate) {
      state.approve(state.getInterruptions()[0]);
    } else if (state && (await gate.settle(state)).length > 0) {
      return { saved };
    }
    const result = await run(agent, state ?? "Refund ch_1");
    return result.interruptions.length > 0 ? { saved: result.state.toString() } : { answer: result.finalOutput };
  },
};

for (const [framework, runStep] of Object.entries(STEPS)) {
  async function setUpRun(t) {
    const setup = await setUp(t);
    const execute = mock.fn((input) => `refunded under ${releaseOf(input).request.id}`);
    return {
      ...setup,
      runs: () => execute.mock.callCount(),
      step: (from = {}) => runStep(setup.client, execute, from),
    };
  }

  describe(framework, () => {
    test("a run pauses until its approval, and runs its tool once however often it is resumed", async (t) => {
      const { step, runs, decide, requests } = await setUpRun(t);
      const paused = await step();
      assert.deepEqual([await step(paused), runs()], [paused, 0]);

      await decide("approve");

      const [request] = await requests();
      assert.deepEqual([request.action, request.session], ["tool.refund", "ticket"]);
      assert.equal((await step(paused)).answer, `refunded under ${request.id}`);
      assert.match((await step(paused)).answer, /used by an earlier attempt/);
      assert.deepEqual([runs(), (await requests()).length], [1, 1]);
    });

    test("the model is given the reason for a denial", async (t) => {
      const { step, runs, decide } = await setUpRun(t);
      const paused = await step();

      await decide("deny", { reason: "Ask for a receipt first" });

      assert.match((await step(paused)).answer, /denied by admin: Ask for a receipt first/);
      assert.equal(runs(), 0);
    });

    test("approving through the framework runs nothing", async (t) => {
      const { step, runs } = await setUpRun(t);

      const { answer } = await step({ ...(await step()), bypassesGate: true });

      assert.match(answer, /still pending/);
      assert.equal(runs(), 0);
    });

    test("an outage leaves a paused run paused", async (t) => {
      const { step, node, decide, agentOptions } = await setUpRun(t);
      const paused = await step();

      await node.kill();
      await assert.rejects(runStep(new Client({ ...agentOptions, patience: 0 }), assert.fail, paused), Unavailable);
      await node.serve();
      await decide("approve");

      assert.match((await step(paused)).answer, /^refunded/);
    });

    test("a call that policy decides does not pause the run", async (t) => {
      for (const [effect, expected] of [
        ["allow", /^refunded/],
        ["deny", /denied/],
      ]) {
        const { step, owner } = await setUpRun(t);
        await owner.setPolicy(`[[rule]]\nname = "refunds"\naction = "tool.refund"\neffect = "${effect}"`);

        assert.match((await step()).answer, expected);
      }
    });
  });
}
