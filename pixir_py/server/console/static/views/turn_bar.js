// The line above the message box: how the newest turn stands, and what can be done about it.
import { request, sessionPath } from "../lib/api.js";
import { Icon, html } from "../lib/ui.js";
import { Action, Time } from "./controls.js";

const CRASHED = "The worker stopped in mid-turn. Resume goes on from the last finished step.";

export const isOpen = (session) => ["running", "waiting", "hibernated", "orphaned"].includes(session.status);

const hasOrphan = (node) => node.status === "orphaned" || node.children.some(hasOrphan);

export function TurnBar({ state: { session, turns, entries, said, tree }, trouble }) {
  const turn = Object.values(turns).reduce((last, one) => (last?.start > one.start ? last : one), null);
  const status = session.status === "running" && tree?.id === session.id && hasOrphan(tree) ? "orphaned" : session.status;
  const hasSteps = (status) => entries.some((entry) => entry.steps?.root.counts[status]);
  const post = (rest, body = {}, id = session.id) => request("POST", sessionPath(id, rest), body);
  // Queued messages stay, and are answered next. Naming the turn keeps a late click from ending the one after it.
  const stop = () => post("/interrupt", { turn: turn?.number, clear_queue: false });
  const goOn = () => post("/resume", {}, tree?.id); // A tree is resumed from its root.

  const interrupt = html`<${Action} key="interrupt ${turn?.number}" icon="square" onPress=${stop}>Interrupt<//>`;
  const resume = html`<${Action} key="resume" class="primary" icon="play" onPress=${goOn}>Resume<//>`;
  const retry = !session.is_child && html`
    <span key="retry" data-steady><${Action} icon="rotate-cw" onPress=${() => post("/retry")}>Retry<//></span>
  `;
  const bar = (icon, text, ...buttons) => html`
    <div class="turn-bar" data-status=${status} tabindex="-1">
      <${Icon} name=${icon} />
      <span role="status">${text}</span>
      <div class="buttons">${buttons}</div>
    </div>
  `;

  if (trouble) return bar("wifi-off", "Not connected, so this may be out of date.");
  switch (status) {
    case "running":
      return bar("loader-circle", said ?? activity(turn, entries.at(-1)), interrupt);
    case "waiting":
      if (session.retry_at === null || hasSteps("waiting")) return bar("clock", "Waiting for an answer.", interrupt);
      if (hasSteps("sleeping"))
        return bar("clock", html`The workflow's next sleep ends <${Time} time=${session.retry_at} />.`, interrupt);
      return bar("clock", html`The model is unavailable. Next try: <${Time} time=${session.retry_at} />`, interrupt);
    case "hibernated":
      return bar("clock", "This turn is paused until someone resumes it.", resume, interrupt);
    case "orphaned":
      return bar("triangle-alert", CRASHED, resume, interrupt);
    case "error":
      return bar("triangle-alert", `The last turn failed.${retry ? " Retry it, or send a new message." : ""}`, retry);
    default:
      return turn?.status === "interrupted" && bar("ban", "The last turn was interrupted.", retry);
  }
}

function activity(turn, lastEntry) {
  const labels = {
    model: lastEntry?.finish === null && lastEntry.text ? "Replying…" : "Waiting for the model…",
    summary: "Summarizing older messages…",
  };
  const open = Object.values(turn?.spans ?? {}).filter((span) => span.end === null);
  const tools = [...new Set(open.filter((span) => span.kind === "tool").map((span) => span.label))];
  return tools.length ? `Running ${tools.slice(0, 3).join(", ")}…` : (labels[open[0]?.kind] ?? "Working…");
}
