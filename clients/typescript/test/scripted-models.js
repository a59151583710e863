// Models that call `refund` once, and then repeat its result as their answer.

import { Usage } from "@openai/agents";
import { MockLanguageModelV3 } from "ai/test";

const INPUT = JSON.stringify({ charge: "ch_1", amount: 4200 });

export const aiModel = new MockLanguageModelV3({
  async doGenerate({ prompt }) {
    const last = prompt.at(-1);
    const result = last.role === "tool" && last.content.find((part) => part.type === "tool-result");
    const part = result
      ? { type: "text", text: result.output.value }
      : { type: "tool-call", toolCallId: "call-1", toolName: "refund", input: INPUT };
    const finishReason = { unified: result ? "stop" : "tool-calls" };
    return { content: [part], finishReason, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] };
  },
});

export const agentsModel = {
  async getResponse({ input }) {
    const result = Array.isArray(input) && input.find((item) => item.type === "function_call_result");
    const content = result && [{ type: "output_text", text: result.output.text }];
    const item = result
      ? { type: "message", role: "assistant", status: "completed", content }
      : { type: "function_call", callId: "call-1", name: "refund", status: "completed", arguments: INPUT };
    return { output: [item], usage: new Usage() };
  },
};
