// A workflow's steps: what it waits for, the tree, the step that is chosen there, and the cards of its waits.
import { capitalized, dotted, duration, number, plural, visible } from "../lib/format.js";
import { Icon, html, useState } from "../lib/ui.js";
import { Call, ICONS } from "./call.js";
import { Time } from "./controls.js";
import { WaitCards } from "./wait.js";

const STATUSES = ["failed", "denied", "waiting", "running", "pending", "sleeping", "done"];
const ROWS = 100; // More than these in one list are put in ranges.
const UNFOLDED_STEPS = 30;
const AWAITED_LINES = 5;

const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);

export function Steps({ tree, openAs, sessionId }) {
  const [chosenId, choose] = useState(null);
  const [only, setOnly] = useState(null);
  const [folds, setFolds] = useState({});
  const { counts } = tree.root;
  const chosen = tree.nodes.get(chosenId)?.step;
  const open = [...tree.open.values()];

  const shown = (status) => (status === "running" ? openAs : status);
  const size = (counts) => (only ? (counts[only] ?? 0) : total(counts));
  const isUnfolded = (key) => folds[key] ?? size(counts) <= UNFOLDED_STEPS;
  const view = { chosenId, choose, shown, size, isUnfolded, fold: (key) => setFolds({ ...folds, [key]: !isUnfolded(key) }) };
  const chip = (status) => html`
    <button key=${status} class="chip" aria-pressed=${status === only} onClick=${() => setOnly(status === only ? null : status)}>
      <span class="status" data-status=${shown(status)}>${capitalized(shown(status))}</span>
      ${" "}
      <b>${number(counts[status])}</b>
    </button>
  `;

  return html`
    <section class="steps" aria-label="Steps">
      <div class="box">
        <header>
          <${Icon} name="workflow" />
          <h4>${plural(total(counts), "step")}</h4>
          <div class="chips" role="group" aria-label="Show only">
            ${STATUSES.filter((status) => counts[status] || status === only).map(chip)}
          </div>
        </header>
        <${Awaited} steps=${open.filter((step) => !tree.nodes.get(step.id).nodes.length)} shown=${shown} />
        <div class="step-tree"><${Nodes} nodes=${tree.root.nodes} view=${view} /></div>
      </div>
      ${chosen && html`
        <${Call} key=${chosen.id} entry=${chosen} run=${chosen} ...${{ openAs, sessionId }} />
      `}
      <${WaitCards} key="cards" waits=${open.flatMap((step) => step.waits)} wanted=${chosen?.waits} sessionId=${sessionId} />
    </section>
  `;
}

// `steps` are the open ones that are not workflows themselves.
function Awaited({ steps, shown }) {
  const what = ({ status, tool, waits: [wait], children: [child] }) => {
    if (wait) return wait.kind === "review" ? `approval of ${wait.tool}` : `a result for ${wait.tool}`;
    if (status === "sleeping") return "the end of a sleep";
    return child ? `the agent ${child.agent}` : dotted(tool, shown(status) === "stalled" && "stalled");
  };
  const line = ([text, some]) => html`
    <li>
      ${visible(text)}${some.length > 1 && ` (${number(some.length)})`}
      ${some[0].status === "sleeping" && html`
        ${some.length > 1 ? ", the first " : " "}<${Time} time=${some.reduce((first, x) => Math.min(first, x.wakes_at), Infinity)} />
      `}
    </li>
  `;
  const lines = [...Map.groupBy(steps, what)].slice(0, AWAITED_LINES).map(line);
  return lines.length > 0 && html`<div class="part"><h4>Waits for</h4><ul aria-label="Waits for">${lines}</ul></div>`;
}

function Nodes({ nodes, view }) {
  const wanted = nodes.filter((node) => view.size(node.counts));
  const rows = wanted.length > ROWS ? inRanges(wanted) : wanted;
  return html`<ul>${rows.map((node) => html`<${Node} key=${node.key} node=${node} view=${view} />`)}</ul>`;
}

// Nodes that stand for up to `ROWS` others, or for as many ranges.
function inRanges(nodes) {
  let width = ROWS;
  while (nodes.at(-1).number - nodes[0].number >= width * ROWS) width *= ROWS;
  return Array.from(Map.groupBy(nodes, (node) => Math.floor((node.number - 1) / width)), ([index, nodes]) => {
    const counts = {};
    for (const node of nodes) for (const status in node.counts) counts[status] = (counts[status] ?? 0) + node.counts[status];
    return { kind: "range", key: `${nodes[0].above.key}/${width}/${index}`, nodes, counts };
  });
}

function Node({ node, view }) {
  // A branch that has one step so far is shown as that step.
  const { step, kind, key, counts, nodes } = node.kind === "branch" && node.nodes.length === 2 ? node.nodes[1] : node;
  const isUnfolded = nodes.length > 0 && view.isUnfolded(key);
  const status = view.shown(step?.status ?? STATUSES.find((one) => counts[one]));
  const label = {
    step: () => html`<code class="clip"><b>${visible(step.tool)}</b> ${visible(argumentsInShort(step))}</code>`,
    gather: () => html`<span class="clip">Side by side: ${number(nodes.length - 1)}</span>`,
    branch: () => html`<span class="clip">Branch ${number(node.number)}</span>`,
    range: () => html`<span class="clip">${number(nodes[0].number)} to ${number(nodes.at(-1).number)}</span>`,
  }[kind]();
  const about = step
    ? step.end ? duration(step.end - step.start) : capitalized(status)
    : dotted(...STATUSES.map((one) => counts[one] && `${number(counts[one])} ${view.shown(one)}`));
  function press() {
    if (step) view.choose(step.id === view.chosenId && !nodes.length ? null : step.id);
    if (nodes.length) view.fold(key);
  }
  return html`
    <li data-status=${status}>
      <button
        class="plain"
        aria-expanded=${nodes.length ? isUnfolded : null}
        aria-current=${step && step.id === view.chosenId}
        onClick=${press}
      >
        <${Icon} name="chevron-right" />
        <${Icon} name=${ICONS[status]} />
        ${kind !== "range" && kind !== "branch" && html`<span class="number">${node.number}</span>`}
        ${label}
        <span class="outcome clip">${about}</span>
      </button>
      ${isUnfolded && html`<${Nodes} nodes=${nodes} view=${view} />`}
    </li>
  `;
}

const argumentsInShort = (step) => (step.arguments ?? []).map(([name, json]) => `${name}=${json.slice(0, 80)}`).join(" ");

// The notice of `workflow_changed`: the step that the log has, beside the one that the code now takes.
export function Changed({ entry: { text, recorded, now, hint } }) {
  const [before, after] = [recorded, now].map((one) => visible(one).split(/(\w+)/));
  const differs = before.findIndex((word, i) => word !== after[i]);
  const side = (title, words, others) => {
    const start = differs < 0 ? before.length : differs;
    const end = Math.max(start, words.findLastIndex((word, i) => word !== others[i + others.length - words.length]) + 1);
    const part = (from, to) => words.slice(from, to).join("");
    return html`<div><h4>${title}</h4><pre>${part(0, start)}<mark>${part(start, end)}</mark>${part(end)}</pre></div>`;
  };
  return html`
    <section class="changed" aria-label="The workflow has changed">
      <p><b>${text}</b></p>
      <div class="sides">${side("Recorded", before, after)}${side("Now", after, before)}</div>
      <p class="hint">${hint}</p>
    </section>
  `;
}
