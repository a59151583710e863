// The page of one request. Its call is drawn once, and only its state changes after that.

import { refused } from "../node/http.js";
import { refresher } from "../node/live.js";
import { timeLeft } from "../text/time.js";
import { code, prose } from "../text/visible.js";
import { figure, phrase } from "../text/words.js";
import { fill, h } from "../ui/dom.js";
import { badge, facts, nothing, notice, problem, risk } from "../ui/parts.js";
import { here } from "../ui/router.js";
import { callView, isProposal } from "./call.js";
import { decision } from "./decide.js";
import { historyView } from "./history.js";
import { isUnasked, quorumView, tally } from "./quorum.js";
import { fetchShown } from "./shown.js";
import { exact } from "./value.js";

/** @import { Approval } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */
/** @import { Shown } from "./shown.js" */

/** No frame tells of an outcome, or of a change of policy or roles, so an unsettled request is asked for again. */
const RECHECK = 5000;

/** @param {Approval} request */
function verdict(request) {
  const { status, decided_by, reason, outcome, origin, expires_at } = request;
  const why = reason && [": ", h("q", prose(reason))];
  if (status === "pending") return null;
  if (status === "expired") return notice("warn", "This request expired, so it will not run.");
  if (status === "denied" || status === "cancelled") return notice(status === "denied" ? "bad" : "plain", `${phrase(status)} by `, prose(decided_by ?? ""), why || ".");
  if (origin) return notice("good", `It is ${status} here, and ${origin.status} at ${origin.peer}.`);
  if (status === "approved") return notice("good", "Approved, and waiting for the agent to use it: ", timeLeft(expires_at), ".");
  if (isProposal(request)) return notice("good", "The change has been made.");
  const detail = outcome?.detail ? [": ", h("q", prose(outcome.detail))] : ".";
  if (outcome?.state === "unknown") return notice("good", "Released to the agent, which has not reported an outcome.");
  return notice(outcome?.state === "failed" ? "warn" : "good", `Released. The agent reports that it ${outcome?.state}`, detail);
}

/** @param {Approval} request */
const glance = (request) => [
  badge(request.status),
  risk(request.risk_tier),
  request.effective_mode === "simulate" && h("span.badge.info", "Simulation only"),
  !isUnasked(request) && tally(request.quorum),
  request.status === "pending" && timeLeft(request.expires_at),
];

/** @param {Approval} request */
const ruleView = ({ rule, rule_reason, action_class, amount, drifted, policy_version, origin }) => [
  rule_reason && h("p", prose(rule_reason)),
  facts([
    ["Name", code(rule)],
    ["Class", phrase(action_class)],
    ["Amount", amount !== null && figure(amount)],
    ["Policy", `Version ${policy_version}${drifted ? ", which has changed since" : ""}`],
    ["Home", origin && `The peer ${origin.peer}, where it is ${origin.status}`],
  ]),
];

/** @param {Shown} shown */
function particulars({ request, digest }) {
  const json = h("div");
  return h("details.particulars", { ontoggle: () => fill(json, exact(request.arguments)) },
    h("summary", "Ids, digest and exact JSON"),
    facts([
      ["Id", code(request.id)],
      ["Session", code(request.session)],
      ["Correlation", request.correlation_id !== null && code(request.correlation_id)],
      ["Digest", [code(digest), h("small", " computed in this browser")]],
    ]),
    json,
  );
}

/**
 * Says so while the end of the call is still below the window, since the buttons never are.
 * @param {HTMLElement} end
 * @param {HTMLElement} scroller
 * @param {AbortSignal} signal
 */
function moreBelow(end, scroller, signal) {
  const hint = h("button.more", { hidden: true, onclick: () => scroller.scrollBy({ top: 0.8 * scroller.clientHeight }) }, "The arguments go on below ↓");
  // The margin counts all that has been scrolled past as seen.
  const watcher = new IntersectionObserver((seen) => (hint.hidden = seen.at(-1)?.isIntersecting ?? false), { root: scroller, rootMargin: "10000000px 0px 0px" });
  watcher.observe(end);
  signal.addEventListener("abort", () => watcher.disconnect());
  return hint;
}

/** @param {Context} context @param {string} id @param {() => void} openNext */
export function requestView(context, id, openNext) {
  const { session, live, signal } = context;
  const back = h("a.back", { href: here({ approval: "" }) }, "← Inbox");
  const [state, ending, signers, rule, history, trouble] = [h("div.glance"), h("div"), h("div.stack"), h("div.stack"), h("div"), h("div")];
  const sheet = h("div.sheet", back, h("h1.unseen-label", "Request"), trouble);
  const scroller = h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Request" }, sheet);
  const article = h("article.request", { "data-id": id }, scroller);
  /** @type {{digest: string, update: (shown: Shown) => void} | undefined} */
  let drawn;
  let [settled, told] = [false, ""];

  /** @param {Shown} shown */
  function draw(shown) {
    const [title, controls] = [h("h1", { tabindex: -1 }, code(shown.request.action)), decision(context, shown, openNext)];
    const end = h("div");
    fill(sheet,
      back, h("header", title, state), trouble, ending, callView(shown.request, "h2"),
      h("div.columns", h("section.card", h("h2", "Signatures"), signers), h("section.card", h("h2", "The rule"), rule)),
      h("section.card", h("h2", "History"), history),
      particulars(shown),
    );
    sheet.querySelector(".call")?.append(end);
    article.append(h("section.decide", { "aria-label": "Your decision" }, moreBelow(end, scroller, signal), controls.element));
    title.focus({ preventScroll: true });
    return { digest: shown.digest, update: controls.update };
  }

  async function load() {
    const shown = await fetchShown(session, id, drawn?.digest);
    const { request } = shown;
    (drawn ??= draw(shown)).update(shown);
    fill(trouble);
    settled = !["pending", "approved"].includes(request.status) && request.outcome?.state !== "unknown";
    // Drawing the same again would drop a selection of text.
    const telling = JSON.stringify({ ...request, arguments: null, amount: String(request.amount) });
    if (telling === told) return;
    fill(state, glance(request));
    fill(ending, verdict(request));
    fill(signers, quorumView(request, session.me.principal));
    fill(rule, ruleView(request));
    fill(history, await historyView(session, request).catch(problem));
    told = telling;
  }

  const refresh = refresher(load, (error) => {
    settled = refused(error, "not_found");
    const missing = nothing("There is no such request", `Or ${session.me.principal} may not see it. Check the link, and who is signed in.`);
    fill(trouble, settled ? missing : problem(error));
  }, signal);
  live.listen(({ connected, ids }) => connected && (!ids || ids.includes(id)) && void refresh(), signal);
  const timer = setInterval(() => settled || document.hidden || refresh(), RECHECK);
  signal.addEventListener("abort", () => clearInterval(timer));
  void refresh();
  return article;
}
