// One request in the list. Its height never changes, so an update to it moves no other.

import { isProposal } from "../request/call.js";
import { tally } from "../request/quorum.js";
import { ago, timeLeft } from "../text/time.js";
import { code, plain, prose } from "../text/visible.js";
import { short } from "../text/words.js";
import { fill, h } from "../ui/dom.js";
import { badge, risk } from "../ui/parts.js";

/** @import { Row } from "../node/wire.js" */

/** More of a summary than a row has room for. The row ends it with an ellipsis. */
const GLIMPSE = 300;

export class ListRow {
  /** @param {Row} request @param {(event: Event) => void} onPick */
  constructor(request, onPick) {
    this.request = request;
    this.box = h("input", { type: "checkbox", "aria-label": `Select ${plain(request.action)} ${short(request.id)}`, onchange: onPick });
    this.link = h("a");
    this.element = h("li.row", { "data-id": request.id }, h("label.pick", this.box), this.link);
    this.drawn = "";
  }

  /** @param {Row} request @param {boolean} gone Whether it no longer belongs in this list. */
  draw(request, gone) {
    const { status, quorum, can_approve, expires_at, effective_mode, risk_tier, summary } = (this.request = request);
    const state = JSON.stringify([gone, status, quorum.received, quorum.required, can_approve, expires_at, effective_mode, risk_tier]);
    if (state === this.drawn) return;
    this.drawn = state;
    this.element.classList.toggle("gone", gone);
    this.box.disabled = gone || !can_approve;
    this.box.checked &&= !this.box.disabled;
    const waiting = status === "pending" && !gone;
    fill(this.link,
      h("span.line",
        h("strong.clip", code(request.action)),
        gone ? h("span.badge.plain", `No longer ${status}`) : waiting ? risk(risk_tier) : badge(status),
      ),
      h("span.clip.gist", summary ? h("q", prose(summary.slice(0, GLIMPSE) + (summary.length > GLIMPSE ? "…" : ""))) : isProposal(request) ? "A change to the gate itself" : "No summary"),
      h("span.line.quiet",
        h("span.clip", prose(request.agent_id), " · ", prose(request.namespace), effective_mode === "simulate" && " · simulation"),
        waiting && tally(quorum),
        waiting ? timeLeft(expires_at) : ago(request.created_at),
      ),
    );
  }
}
