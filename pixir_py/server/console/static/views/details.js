// What stands beside a conversation: the session's facts, its tree, timers, state and metadata.
import { request, sessionPath } from "../lib/api.js";
import { cost, date, dotted, number, titleOf } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { Icon, html, useLayoutEffect, useRef } from "../lib/ui.js";
import { Action, Copy, IconButton, Status, Time } from "./controls.js";
import { Fields, LongText } from "./values.js";
import { split } from "./waterfall.js";

export function Details({ state: { session, tree, state }, onClose }) {
  const panel = useRef();
  // Where it covers the conversation, the keyboard goes with it.
  useLayoutEffect(() => void (getComputedStyle(panel.current).position === "fixed" && panel.current.focus()), []);
  const close = () => (document.getElementById("show-details").focus(), onClose());
  const section = (title, content, empty) => html`
    <section aria-label=${title}>
      <h3>${title}</h3>
      ${content || html`<p class="hint">${empty}</p>`}
    </section>
  `;
  const loading = !tree && "Loading…";
  return html`
    <aside
      ref=${panel}
      class="details"
      aria-label="Details"
      tabindex="-1"
      onKeyDown=${(event) => event.key === "Escape" && close()}
    >
      <header class="top">
        <h2>Details</h2>
        <${IconButton} icon="x" label="Close the details" onClick=${close} />
      </header>
      <div class="scroller">
        <section><${Facts} session=${session} /></section>
        ${section(
          "Children",
          tree?.children.length &&
            html`
              <ul class="tree">
                <${Node} node=${tree} current=${session.id} />
              </ul>
            `,
          loading || "No children.",
        )}
        ${section(
          "Timers",
          session.timers.length &&
            session.timers.map(
              (timer) => html`<${Timer} key=${timer.name} timer=${timer} mayCancel=${session.may_schedule} />`,
            ),
          "No timers.",
        )}
        ${section("State", state.length && html`<${Fields} fields=${state} />`, loading || "No state.")}
        ${
          session.metadata.length > 0 &&
          section("Metadata", html`<${Fields} fields=${session.metadata} />`)
        }
      </div>
    </aside>
  `;
}

function Facts({ session }) {
  const fact = (name, value) =>
    value &&
    html`
      <dt>${name}</dt>
      <dd>${value}</dd>
    `;
  const link = (other) =>
    other && html`<a class="clip" href=${sessionLink(other.id)}>${titleOf(other)}</a>`;
  return html`
    <dl class="facts">
      ${fact(
        "Id",
        html`
          <code class="clip" title=${session.id}>${session.id}</code>
          <${Copy} text=${session.id} label="Copy the id" />
        `,
      )}
      ${fact("Agent", session.agent)} ${fact("Account", session.account)}
      ${fact("Started", date(session.created))}
      ${fact("Last active", html`<${Time} time=${session.updated} />`)}
      ${fact("Turns", number(session.turns))} ${fact("Tokens", split(session.usage))}
      ${fact("Cost", cost(session.usage))} ${fact("Forked from", link(session.forked_from))}
      ${fact("Works for", link(session.spawned_by))}
    </dl>
  `;
}

function Node({ node, current }) {
  return html`
    <li>
      <a href=${sessionLink(node.id)} aria-current=${node.id === current ? "page" : null}>
        <span class="clip">${titleOf(node)}</span>
        <span class="about">
          <${Status} status=${node.status} />
          <span class="clip">${dotted(node.agent, cost(node.usage))}</span>
        </span>
      </a>
      ${(node.children.length > 0 || node.left_out > 0) && html`
        <ul>
          ${node.left_out > 0 && html`<li class="hint">${number(node.left_out)} earlier, linked from their calls</li>`}
          ${node.children.map((child) => html`<${Node} key=${child.id} node=${child} current=${current} />`)}
        </ul>
      `}
    </li>
  `;
}

function Timer({ timer, mayCancel }) {
  const cancel = () => request("DELETE", sessionPath(timer.session_id, "/timers/-", { name: timer.name }));
  return html`
    <div class="timer">
      <header data-steady>
        <${Icon} name="clock" />
        <b class="clip">${timer.name}</b>
        <${Time} time=${timer.due} />
        ${mayCancel && html`<${Action} class="link" aria-label="Cancel the timer ${timer.name}" onPress=${cancel}>Cancel<//>`}
      </header>
      ${timer.cron && html`
        <p class="hint">
          <code>${timer.cron}</code>
          ${` in ${timer.tz}`}
        </p>
      `}
      <${LongText} text=${timer.prompt} chars=${160} lines=${3} />
    </div>
  `;
}
