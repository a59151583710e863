// Function tools for the OpenAI Agents SDK that run only when they are approved.

import { type RunState, tool, type ToolInputParameters, type ToolOptions } from "@openai/agents";

import type { Client, Request } from "./client.js";
import { CountersignError } from "./errors.js";
import { type GateOptions, ToolCallGate } from "./tool-calls.js";

export type { GateOptions };

/** The part of Standard Schema, which Zod implements, that parses a value. */
interface StandardSchema {
  "~standard"?: { validate(value: unknown): { value?: unknown } | Promise<{ value?: unknown }> };
}

/** Gates the tools of one run. */
export class Gate {
  readonly #gate: ToolCallGate;
  /** The parameters of each gated tool, by its name. */
  readonly #schemas = new Map<string, StandardSchema | undefined>();

  constructor(client: Client, options: GateOptions) {
    this.#gate = new ToolCallGate(client, options);
  }

  /** Replaces the SDK's `tool`. The tool interrupts the run while its request is pending. */
  readonly tool = ((options: ToolOptions<ToolInputParameters>) => {
    if (typeof options.execute !== "function")
      throw new TypeError("pass gate.tool the options of tool(), not its result");
    if (options.needsApproval) throw new TypeError("a gated tool has no needsApproval: let policy decide");
    const execute = options.execute as (...parts: unknown[]) => unknown;
    const stop = (text: string) => {
      // A tool with an output schema cannot return text, so its errorFunction has to word the result.
      if ("outputSchema" in options && options.outputSchema) throw new CountersignError(text);
      return text;
    };

    const gated = tool({
      ...options,
      name: options.name ?? execute.name,
      needsApproval: async (_: unknown, input: unknown, id?: string): Promise<boolean> =>
        id !== undefined && (await this.#gate.pendingRequest({ name: gated.name, input, id })) !== undefined,
      execute: (input: unknown, context: unknown, details?: { toolCall?: { callId: string } }): unknown => {
        const id = details?.toolCall?.callId;
        if (id === undefined) throw new TypeError("a gated tool can be invoked only by a run");
        return this.#gate.run({ name: gated.name, input, id }, (reviewed) => execute(reviewed, context, details), stop);
      },
    } as ToolOptions<ToolInputParameters>);
    this.#schemas.set(gated.name, options.parameters as StandardSchema | undefined);
    return gated;
  }) as typeof tool;

  /** Lets the interrupted calls that are decided continue, and returns the requests that are still pending. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- The SDK has no wider type for the state of any run.
  async settle(state: RunState<any, any>): Promise<Request[]> {
    const pending: Request[] = [];
    for (const item of state.getInterruptions()) {
      const { rawItem } = item;
      if (rawItem.type !== "function_call" || !this.#schemas.has(rawItem.name)) continue;

      const input = await this.#parseInput(rawItem.name, rawItem.arguments);
      const request = await this.#gate.pendingRequest({ name: rawItem.name, input, id: rawItem.callId });
      if (request) {
        pending.push(request);
      } else {
        state.approve(item);
      }
    }
    return pending;
  }

  /** The request was made with the input as the tool's schema parsed it. */
  async #parseInput(name: string, text: string): Promise<unknown> {
    const input: unknown = JSON.parse(text);
    const schema = this.#schemas.get(name)?.["~standard"];
    return schema ? (await schema.validate(input)).value : input;
  }
}
