// Tools for Vercel's AI SDK that run only when they are approved.

import type { ModelMessage, Tool, ToolApprovalResponse, ToolCallPart, ToolSet } from "ai";

import type { Client, Request } from "./client.js";
import { CountersignError } from "./errors.js";
import { type GateOptions, type ToolCall, ToolCallGate } from "./tool-calls.js";

export type { GateOptions };

/** Gates the tools of one conversation. */
export class Gate {
  readonly #gate: ToolCallGate;
  readonly #gatedNames = new Set<string>();

  constructor(client: Client, options: GateOptions) {
    this.#gate = new ToolCallGate(client, options);
  }

  /** Returns copies of `tools` that pause the run while their request is pending. */
  tools<T extends ToolSet>(tools: T): T {
    return Object.fromEntries(Object.entries(tools).map(([name, tool]) => [name, this.#gateTool(name, tool)])) as T;
  }

  /**
   * Returns the requests of a paused run that are still pending. Once there are none, it appends to `messages` what
   * lets the run continue.
   */
  async settle(messages: ModelMessage[]): Promise<Request[]> {
    const pending: Request[] = [];
    const content: ToolApprovalResponse[] = [];
    for (const { approvalId, isAnswered, call } of new History(messages).paused.values()) {
      if (isAnswered || !this.#gatedNames.has(call.toolName)) continue;

      const request = await this.#gate.pendingRequest(toToolCall(call.toolName, call.input, call.toolCallId, messages));
      if (request) pending.push(request);
      // A denied call continues too, so that the tool can give the model the reason.
      content.push({ type: "tool-approval-response", approvalId, approved: true });
    }
    if (pending.length === 0 && content.length > 0) messages.push({ role: "tool", content });
    return pending;
  }

  #gateTool(name: string, tool: Tool): Tool {
    const { execute } = tool;
    if (!execute) throw new TypeError(`${name} has no execute function, so there is nothing to gate`);
    if (tool.needsApproval) throw new TypeError(`${name} has its own needsApproval: remove it, and let policy decide`);
    this.#gatedNames.add(name);

    return {
      ...tool,
      // On resuming, the SDK asks again, and refuses a call that no longer needs approval.
      needsApproval: async (input, { toolCallId, messages }) =>
        new History(messages).paused.has(toolCallId) ||
        (await this.#gate.pendingRequest(toToolCall(name, input, toolCallId, messages))) !== undefined,
      execute: (input, options) =>
        this.#gate.run(
          toToolCall(name, input, options.toolCallId, options.messages),
          (reviewed) => finalOutput(execute.call(tool, reviewed, options)),
          // The SDK gives the model an error's message, whatever the type of the tool's output.
          (text) => {
            throw new CountersignError(text);
          },
        ),
    } as Tool;
  }
}

/** Some models restart their call ids in each message, so the id also counts the earlier results that had it. */
function toToolCall(name: string, input: unknown, callId: string, messages: ModelMessage[]): ToolCall {
  return { name, input, id: `${new History(messages).resultCounts.get(callId) ?? 0} ${callId}` };
}

/** A tool that streams has finished only with its last value. */
async function finalOutput(output: unknown): Promise<unknown> {
  if (typeof output !== "object" || output === null || !(Symbol.asyncIterator in output)) return output;
  let last: unknown;
  for await (const value of output as AsyncIterable<unknown>) last = value;
  return last;
}

/** What a conversation says about its tool calls, by their ids. */
class History {
  /** The calls that the SDK has paused, and that have no result yet. */
  readonly paused = new Map<string, { approvalId: string; isAnswered: boolean; call: ToolCallPart }>();
  readonly resultCounts = new Map<string, number>();

  constructor(messages: ModelMessage[]) {
    const calls = new Map<string, ToolCallPart>();
    for (const { content } of messages) {
      for (const part of typeof content === "string" ? [] : content) {
        if (part.type === "tool-call") {
          calls.set(part.toolCallId, part);
        } else if (part.type === "tool-approval-request") {
          const call = calls.get(part.toolCallId);
          if (call) this.paused.set(part.toolCallId, { approvalId: part.approvalId, isAnswered: false, call });
        } else if (part.type === "tool-approval-response") {
          for (const entry of this.paused.values()) entry.isAnswered ||= entry.approvalId === part.approvalId;
        } else if (part.type === "tool-result") {
          this.paused.delete(part.toolCallId);
          this.resultCounts.set(part.toolCallId, (this.resultCounts.get(part.toolCallId) ?? 0) + 1);
        }
      }
    }
  }
}
