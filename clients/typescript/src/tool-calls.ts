// What the adapters for agent frameworks share.
//
// A framework's own approval mechanism is used only to pause and resume the run. Each tool consumes its countersign
// approval when it is invoked. So approving through the framework runs nothing, and a saved run that is resumed twice
// runs each tool only once.

import type { Call, Client, Request } from "./client.js";
import { CountersignError, isTransient } from "./errors.js";

export interface GateOptions {
  /** Identifies the run, and must be the same when the run is resumed. */
  session: string;
  /** A call's action is this, followed by the tool's name. The default is `tool.`. */
  prefix?: string;
  namespace?: string;
}

export interface ToolCall<A = unknown> {
  name: string;
  input: A;
  /** Identifies the call within its session. */
  id: string;
}

export class ToolCallGate {
  constructor(
    private readonly client: Client,
    private readonly options: GateOptions,
  ) {
    if (!options?.session) throw new TypeError("pass a session that names this run");
  }

  /** Submits a call, and returns its request if that is pending. An outage is thrown, since it decides nothing. */
  async pendingRequest(toolCall: ToolCall): Promise<Request | undefined> {
    try {
      const request = await this.client.ask(this.#toCall(toolCall), this.#keyOf(toolCall));
      return request.status === "pending" ? request : undefined;
    } catch (error) {
      // Running the tool will meet the same error, and report it to the model.
      if (error instanceof CountersignError && !isTransient(error)) return undefined;
      throw error;
    }
  }

  /** Runs an approved call. For any other, this returns what `stop` makes of the text for the model. */
  async run<A, R>(toolCall: ToolCall<A>, execute: (input: A) => R | PromiseLike<R>, stop: (text: string) => R) {
    let hasStarted = false;
    const start = (input: A) => {
      hasStarted = true;
      return execute(input);
    };
    try {
      return await this.client.approved(this.#toCall(toolCall), start, { key: this.#keyOf(toolCall), wait: 0 });
    } catch (error) {
      if (hasStarted || !(error instanceof CountersignError)) throw error;
      return stop(`countersign stopped this call: ${error.message}`);
    }
  }

  #toCall<A>({ name, input }: ToolCall<A>): Call<A> {
    const { session, prefix = "tool.", namespace } = this.options;
    return { action: prefix + name, arguments: input, namespace, session };
  }

  #keyOf({ id }: ToolCall): string {
    return JSON.stringify(["tool call", this.options.session, id]);
  }
}
