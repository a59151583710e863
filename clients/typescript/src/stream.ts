// Follows the node's server-sent events without missing a change.

import { EventSourceParserStream } from "eventsource-parser/stream";

import type { FrameData } from "./api.js";
import { RETRY_DELAY_MS, sleep, type Transport } from "./transport.js";

/** A node sends a keepalive every 15 seconds, so a connection that is silent for this long is dead. */
const SILENCE_TIMEOUT_MS = 45_000;

/** `sync` comes first, and again whenever events were missed. Read the pending requests then. */
export type StreamEvent = { event: "sync" } | (FrameData & { id: string });

/** Ends when `signal` aborts. It outlasts any outage, and throws only if a node refuses the caller. */
export async function* followStream(
  transport: Transport,
  { signal, lastEventId }: { signal?: AbortSignal; lastEventId?: string },
): AsyncGenerator<StreamEvent> {
  while (!signal?.aborted) {
    const connection = new AbortController();
    try {
      const response = await transport.send(
        {
          method: "GET",
          path: "/approvals/stream",
          headers: lastEventId ? { "last-event-id": lastEventId } : {},
          patience: Infinity,
          signal: signal ? AbortSignal.any([signal, connection.signal]) : connection.signal,
        },
        async (response) => response,
      );
      if (!lastEventId) yield { event: "sync" };

      for await (const { event, id, data } of readEvents(response, connection)) {
        lastEventId = id ?? lastEventId;
        yield event === "lagged" ? { event: "sync" } : { ...(JSON.parse(data) as FrameData), id: lastEventId ?? "" };
      }
      await sleep(RETRY_DELAY_MS);
    } catch (error) {
      if (!signal?.aborted) throw error;
    } finally {
      connection.abort();
    }
  }
}

/** Yields the events of one connection until it ends, breaks or falls silent. */
async function* readEvents({ body }: Response, connection: AbortController) {
  if (!body) return;
  let timer: ReturnType<typeof setTimeout> | undefined;
  const restartTimer = () => {
    clearTimeout(timer);
    timer = setTimeout(() => connection.abort(), SILENCE_TIMEOUT_MS);
  };
  const parser = new EventSourceParserStream({ onComment: restartTimer });
  const reader = body.pipeThrough(new TextDecoderStream()).pipeThrough(parser).getReader();

  try {
    for (;;) {
      restartTimer();
      const next = await reader.read().catch(() => undefined);
      if (!next?.value) return;
      yield next.value;
    }
  } finally {
    clearTimeout(timer);
  }
}
