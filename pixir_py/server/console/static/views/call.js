// A tool call with all that became of it: its arguments, decision, progress, children and result.
import { download, fetchBlob, sessionPath, useFetched } from "../lib/api.js";
import { capitalized, date, dotted, duration, number, visible } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { Icon, html, useState } from "../lib/ui.js";
import { Attachments } from "./attachments.js";
import { Action, Dialog, Loading, Problem, Status, closeDialog } from "./controls.js";
import { Fields, LongText } from "./values.js";
import { Asker, Wait, outcomeInWords, useAboutWait } from "./wait.js";

export const ICONS = {
  pending: "wrench",
  waiting: "clock",
  sleeping: "clock",
  running: "loader-circle",
  done: "check",
  failed: "x",
  denied: "ban",
  stalled: "triangle-alert",
};
const PROGRESS_CHARS = 16_000;
const PAST_REVIEWS = 5;
const PIECE = /[^]{1,30000}(?:[^\n]{0,2000}\n|[\udc00-\udfff])?/g; // It ends with a line, if one ends soon.

// `run` is the span of the waterfall in which the tool ran. `cards` are those of its own and its descendants' waits.
// `openAs` is the status to show for what is `running`, since no worker may be running its turn.
export function Call({ entry: call, run, cards = [], openAs, sessionId }) {
  const { decision, result } = call;
  const waits = cards.map(({ key, item, isGone }) => html`<${Wait} key=${key} wait=${item} sessionId=${sessionId} isEnded=${isGone} />`);
  const shown = (status) => (status === "running" ? openAs : status);
  const status = call.waits.length ? "waiting" : shown(call.status);
  // The card of a call's own wait shows all that there is to say.
  const hasOwnCard = cards.some(({ item }) => item.session_id === sessionId);
  const isAllSaid = hasOwnCard && !result && (!decision || !call.waits.length);
  const part = (label, content) =>
    content &&
    html`
      <div class="part">
        <h4>${label}</h4>
        <div>${content}</div>
      </div>
    `;

  return html`
    <article class="call" data-entry=${call.id} data-status=${status} tabindex="-1" aria-label="Call to ${call.tool}">
      ${!isAllSaid && html`
        <details open>
          <summary>
            <${Icon} name=${ICONS[status]} />
            <code class="clip">${visible(call.tool)}</code>
            <span class="outcome">${dotted(capitalized(status), run?.end && duration(run.end - run.start))}</span>
            <${Icon} name="chevron-right" />
          </summary>
          ${part("Asked for", call.asked_for && html`<${Fields} fields=${call.asked_for} />`)}
          ${part(
            call.asked_for ? "Edited to" : "Input",
            call.arguments?.length > 0 && html`<${Fields} fields=${call.arguments} />`,
          )}
          ${part("Malformed", call.malformed && html`<${LongText} class="code" text=${visible(call.malformed)} />`)}
          ${part("Review", decision && html`<${Decision} decision=${decision} reason=${call.reason} />`)}
          ${part("Children", call.children.length > 0 && html`<${Children} call=${call} shown=${shown} />`)}
          ${part("Reviews", call.past_reviews.length > 0 && html`<${PastReviews} reviews=${call.past_reviews} />`)}
          ${part(
            "Progress",
            call.progress && html`<div class="progress"><pre>${call.progress.slice(-PROGRESS_CHARS)}</pre></div>`,
          )}
          ${part(
            status === "failed" ? "Error" : "Result",
            result &&
              html`
                <div class="result">
                  <${LongText} class="code" text=${result.text} />
                  ${result.whole_chars && html`<${WholeResult} sessionId=${sessionId} call=${call} />`}
                  <${Attachments} sessionId=${sessionId} attachments=${result.attachments} />
                  ${run?.by && html`<p class="hint">Given by ${run.by}</p>`}
                </div>
              `,
          )}
        </details>
      `}
      ${waits}
    </article>
  `;
}

function WholeResult({ sessionId, call }) {
  const [isOpen, setOpen] = useState(false);
  const path = sessionPath(sessionId, "/results/-", { call_id: call.id });
  return html`
    <p class="caption">
      This is an excerpt.
      <button class="link" onClick=${() => setOpen(true)}>Open all ${number(call.result.whole_chars)} characters</button>
    </p>
    ${isOpen && html`
      <${Dialog} title="The whole result of ${visible(call.tool)}" class="wide" onClose=${() => setOpen(false)}>
        <${FetchedText} path=${path} />
        <footer>
          <${Action} icon="download" onPress=${() => download(path, `${call.id}.txt`)}>Download<//>
          <button onClick=${closeDialog}>Close</button>
        </footer>
      <//>
    `}
  `;
}

// A browser lays out only the pieces that are in view, and its own search still finds what is in the others.
function FetchedText({ path }) {
  const { value: pieces, problem } = useFetched(path, async () => (await (await fetchBlob(path)).text()).match(PIECE) ?? []);
  return html`
    <div class="scroller whole-text" tabindex="0">
      ${pieces?.map((piece) => html`<pre>${piece}</pre>`) ?? (!problem && html`<${Loading} what="Loading" />`)}
      <${Problem} text=${problem} />
    </div>
  `;
}

function Decision({ decision: { approved, by, note, time }, reason }) {
  return html`
    <p class="decision">
      <b class=${approved ? "good" : "bad"}>${approved ? "Approved" : "Denied"}</b>
      ${by && ` by ${by}`}
      <span class="hint">${` · ${date(time)}`}</span>
    </p>
    ${note && html`<${LongText} class="note" text=${note} />`}
    ${reason && html`<${LongText} class="hint" text="Why it was reviewed: ${reason}" />`}
  `;
}

function Children({ call, shown }) {
  return html`
    <ul class="children">
      ${call.children.map(
        (child) => html`
          <li key=${child.id}>
            <a href=${sessionLink(child.id)}>
              <span class="tag">${child.agent}</span>
              <span class="clip">${child.prompt.slice(0, 200)}</span>
              <${Status} status=${shown(child.status)} />
            </a>
          </li>
        `,
      )}
    </ul>
  `;
}

// The reviews that descendants asked for. Each decision is in the log of the one that asked, so only the last are read.
function PastReviews({ reviews }) {
  const [count, setCount] = useState(PAST_REVIEWS);
  return html`
    ${reviews.length > count && html`
      <button class="link" onClick=${() => setCount(count * 5)}>Show earlier reviews (${reviews.length - count})</button>
    `}
    ${reviews.slice(-count).map((review) => html`<${PastReview} key=${review.id} review=${review} />`)}
  `;
}

function PastReview({ review }) {
  const { session, outcome } = useAboutWait(review, true);
  return html`
    <div class="past-review">
      <p class="decision">
        <code>${visible(review.tool)}</code>
        <b class=${outcome?.kind === "approved" ? "good" : "bad"}>${session && ` ${outcomeInWords(outcome)}`}</b>
      </p>
      <${Fields} fields=${review.arguments} />
      ${outcome?.note && html`<${LongText} class="note" text=${outcome.note} />`}
      <${Asker} wait=${review} session=${session} />
    </div>
  `;
}
