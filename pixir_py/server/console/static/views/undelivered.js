// The messages that sessions still owe to the outside, by session, with the ways to retry them or give one up.
import { request, sessionPath } from "../lib/api.js";
import { dotted, number, plural, titleOf } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { useSteadyRows } from "../lib/steady.js";
import { Icon, html, useState } from "../lib/ui.js";
import { Action, Form, Loading, Placeholder, Time, Top } from "./controls.js";
import { tell } from "./toasts.js";
import { LongText } from "./values.js";

const KINDS = { answer: "Answer", error: "Error", wait: "Request" };

export function Undelivered({ undelivered }) {
  const [rows, handlers] = useSteadyRows(undelivered?.sessions ?? [], (owing) => owing.session.id);
  const [doomed, setDoomed] = useState(null);
  const unseen = undelivered?.count - undelivered?.sessions.flatMap((owing) => owing.messages).length;
  async function giveUp() {
    const { given_up } = await request("DELETE", sessionPath(doomed.session_id, "/undelivered/-", { key: doomed.key }));
    tell(given_up ? "The message was given up." : "It is too late: that message is no longer owed.", { isError: !given_up });
  }
  const about = undelivered?.count ? `${plural(undelivered.count, "message")}, oldest first` : "What an outbox has yet to post";
  return html`
    <main class="pane">
      <${Top} title="Undelivered" about=${about} />
      <div class="scroller" tabindex="-1">
        <ul class="column inbox" aria-label="Undelivered messages" ...${handlers}>
          ${rows.map(({ key, item, isGone }) => html`<${Owing} key=${key} ...${item} isGone=${isGone} onGiveUp=${setDoomed} />`)}
          ${unseen > 0 && html`<li class="hint">${number(unseen)} more will appear as these go.</li>`}
        </ul>
        ${!undelivered && html`<${Loading} what="Loading the messages" />`}
        ${undelivered && !rows.length && html`
          <${Placeholder} icon="send" title="Everything is delivered">
            <p>When an agent's outbox cannot post a message, it appears here.</p>
          <//>
        `}
      </div>
      ${doomed && html`
        <${Form} title="Give this message up?" button="Give up for good" tone="destructive" onSubmit=${giveUp} onClose=${() => setDoomed(null)}>
          <p><b>${doomed.text.slice(0, 200)}</b></p>
          <p>It will not be posted again, and the session's later messages go on.</p>
        <//>
      `}
    </main>
  `;
}

function Owing({ session, messages, isGone, onGiveUp }) {
  async function retry() {
    const { retried } = await request("POST", sessionPath(session.id, "/undelivered/retry"), {});
    tell(retried ? "Trying again now." : "Nothing is owed any more.");
  }
  const message = (one, index) => html`
    <div key=${one.key} class="outgoing">
      <header>
        <${Icon} name=${one.error ? "triangle-alert" : "clock"} />
        <b>${KINDS[one.kind]}</b>
        <span>${dotted(`turn ${one.turn}`, one.attempts ? `failed ${plural(one.attempts, "time")}` : index > 0 && "in line")}</span>
        <span class="when"><${Time} time=${one.created} /></span>
      </header>
      <${LongText} text=${one.text} lines=${4} />
      ${one.error && html`<${LongText} class="code bad" text=${one.error} lines=${3} />`}
      <div class="answers" data-steady>
        ${index === 0 && html`<${Action} icon="rotate-cw" onPress=${retry}>Retry now<//>`}
        <button class="danger" onClick=${() => onGiveUp(one)}>Give up</button>
      </div>
    </div>
  `;
  return html`
    <li class=${isGone ? "gone" : ""} inert=${isGone}>
      <p class="origin">
        <a class="clip" href=${sessionLink(session.id)}>${titleOf(session)}</a>
        <span class="tag">${session.agent}</span>
      </p>
      ${messages.map(message)}
    </li>
  `;
}
