// A transcript's prompts, replies and notices.
import { visible } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { Icon, html, useMemo } from "../lib/ui.js";
import { Attachments } from "./attachments.js";
import { Call } from "./call.js";
import { RequestLink } from "./request.js";
import { Changed, Steps } from "./steps.js";
import { LongText, Markdown } from "./values.js";

const SOURCES = {
  app: ["bell", "From the application"],
  timer: ["clock", "From a timer"],
  agent: ["bot", "From an agent"],
};
const TOPIC_ICONS = {
  timer: "clock",
  handoff: "arrow-right-left",
  retry: "rotate-cw",
  error: "triangle-alert",
  interrupted: "ban",
};
const FINISHES = {
  length: "The reply was cut off at the model's output limit. Ask it to continue, or raise that limit.",
  refusal: "The model refused to answer. Rephrase the request, or try another agent.",
};

// An entry that has not changed is not drawn again, however much streams below it.
export function Entry(props) {
  const { entry, run, cards, openAs } = props;
  const view = { prompt: Prompt, reply: Reply, call: CallAndSteps, notice: entry.recorded ? Changed : Notice }[entry.kind];
  return useMemo(() => html`<${view} ...${props} />`, [entry, run, openAs, cards?.map((x) => x.key + x.isGone).join()]);
}

function CallAndSteps(props) {
  const { entry, openAs, sessionId } = props;
  return html`
    <${Call} ...${props} />
    ${entry.steps && html`<${Steps} tree=${entry.steps} ...${{ openAs, sessionId }} />`}
  `;
}

function Prompt({ entry, sessionId }) {
  const [icon, source] = SOURCES[entry.source] ?? [];
  return html`
    <article class="prompt" data-entry=${entry.id} data-source=${entry.source} aria-label=${source ?? "From the user"}>
      ${source && html`
        <p class="caption">
          <${Icon} name=${icon} />
          ${entry.sender ? html`<a href=${sessionLink(entry.sender)}>${source}</a>` : source}
        </p>
      `}
      <${Attachments} sessionId=${sessionId} attachments=${entry.attachments} />
      ${entry.text && html`<${LongText} class="bubble" text=${entry.text} chars=${2000} lines=${24} />`}
    </article>
  `;
}

function Reply({ entry, sessionId, maySeeRequests }) {
  const { id, turn, seq, text, reasoning, finish, calling, hosted_calls, sources, by_model } = entry;
  if (!by_model) return null; // It only repeats its call, or the result.
  const isEmpty = !text.trim() && finish === "stop";
  const warning = FINISHES[finish] ?? (isEmpty && "The model's reply had no text.");
  const isShown = text.trim() || reasoning || calling || warning || hosted_calls.length > 0;
  const request = seq && maySeeRequests && html`<${RequestLink} ...${{ sessionId, turn, seq }}>View the request<//>`;
  if (!isShown) return request;
  return html`
    <article class="reply" data-entry=${id} aria-label="From the model" aria-busy=${!finish}>
      ${reasoning && html`
        <details class="reasoning">
          <summary>
            <${Icon} name="chevron-right" />
            ${finish || text || calling ? "Reasoning" : "Thinking…"}
          </summary>
          <${Markdown} text=${reasoning} />
        </details>
      `}
      ${hosted_calls.map(
        (call) => html`
          <p class="caption" title="The provider ran this tool">
            <${Icon} name="wrench" />
            <code class="clip">${visible(`${call.name} ${call.arguments.slice(0, 500)}`)}</code>
          </p>
        `,
      )}
      ${text.trim() && html`<${Markdown} text=${text} />`}
      ${sources.length > 0 && html`<ol class="sources" aria-label="Sources">${sources.map(citedPage)}</ol>`}
      ${calling && html`
        <p class="caption">
          <${Icon} name="loader-circle" />
          Writing a call to ${calling}
        </p>
      `}
      ${warning && html`
        <p class="warning">
          <${Icon} name="triangle-alert" />
          <span>${warning}</span>
        </p>
      `}
    </article>
    ${request}
  `;
}

// A title is the cited page's own claim, so its host is shown too. Only a web address becomes a link.
function citedPage({ url, title }) {
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) return html`<li>${title || url}</li>`;
  return html`<li><a href=${url} target="_blank" rel="noopener noreferrer">${title || url}</a> ${new URL(url).host}</li>`;
}

function Notice({ entry: { topic, text } }) {
  return html`
    <div class="notice" data-topic=${topic}>
      <${Icon} name=${TOPIC_ICONS[topic] ?? "info"} />
      <${LongText} text=${text} />
    </div>
  `;
}
