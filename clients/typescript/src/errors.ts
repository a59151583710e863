// The errors of this package. Their messages are safe to show to a model.

import type { Approval } from "./api.js";

/** The base class. If gating a call throws it, the call has not run. */
export class CountersignError extends Error {
  override name = this.constructor.name;
}

/** The request was denied or cancelled, or it expired. The message includes the approver's reason. */
export class Closed extends CountersignError {
  constructor(readonly request: Approval) {
    const reason = request.reason ? `: ${request.reason}` : "";
    const decider = request.decided_by ? ` by ${request.decided_by}` : "";
    super(`the request ${request.status === "expired" ? "expired" : `was ${request.status}${decider}`}${reason}`);
  }
}

/** Nobody decided before the timeout. The request stays open, and a call with the same key resumes it. */
export class Pending extends CountersignError {
  constructor(readonly request: Approval & { link: string }) {
    super(`approval is still pending at ${request.link}`);
  }
}

/** No node gave a valid response before the retry timeout. */
export class Unavailable extends CountersignError {}

/** A signed call may have taken effect, although no response says so. Read the state before repeating it. */
export class Indeterminate extends CountersignError {}

/** A value cannot be sent without changing it. */
export class NotJson extends CountersignError {}

/** The receipt does not permit this call. */
export class BadReceipt extends CountersignError {}

/** The node returned an error. `code` is the API's error code. */
export class Refused extends CountersignError {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }

  static fromResponse(code: string, message: string): Refused {
    switch (code) {
      case "already_consumed":
        return new AlreadyUsed(code, "its approval was used by an earlier attempt, which may have run it");
      case "erased":
        return new Erased(code, "its earlier request is closed and has been erased, and the call may have run then");
      case "idempotency_conflict":
        return new Changed(code, "the call has changed since approval was asked for");
      case "simulate_only":
        return new SimulateOnly(code, "only a simulation was approved");
      default:
        return new Refused(code, message);
    }
  }
}

/** An earlier run consumed the approval, so the call may have run then. */
export class AlreadyUsed extends Refused {}

/** The idempotency key was already used for a different call. */
export class Changed extends Refused {}

/** The request that the idempotency key names was closed and then erased. The call may have run. */
export class Erased extends Refused {}

/** Only a simulation was approved. */
export class SimulateOnly extends Refused {}

/** Whether the same call may succeed later. */
export function isTransient(error: CountersignError): boolean {
  const codes = ["overloaded", "quota_exceeded", "timeout", "unavailable"];
  return error instanceof Unavailable || (error instanceof Refused && codes.includes(error.code));
}
