// What the model was sent for one reply.
import { save, useFetched } from "../lib/api.js";
import { capitalized, dotted, number, plural, visible } from "../lib/format.js";
import { Icon, html, useState } from "../lib/ui.js";
import { Dialog, Loading, Problem, closeDialog } from "./controls.js";
import { Fields, LongText } from "./values.js";

const MESSAGES = 30;

// `seq` is that of the event with the request's outcome.
export function RequestLink({ sessionId, turn, seq, children }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    <button class="link request-link" title="What the model was sent" onClick=${() => setOpen(true)}>${children}</button>
    ${isOpen && html`<${Request} ...${{ sessionId, turn, seq }} onClose=${() => setOpen(false)} />`}
  `;
}

function Request({ sessionId: id, turn, seq, onClose }) {
  const { value: sent, problem } = useFetched(`console/request?${new URLSearchParams({ id, turn, seq })}`);
  return html`
    <${Dialog} title="What the model was sent" class="wide" onClose=${onClose}>
      <div class="scroller request" tabindex="0">
        ${sent ? html`<${Parts} ...${sent} />` : !problem && html`<${Loading} what="Loading" />`}
        <${Problem} text=${problem} />
      </div>
      <footer>
        ${sent && html`
          <button key="save" onClick=${() => save(sent.json, `${id}-${seq}.json`)}><${Icon} name="download" />Download</button>
        `}
        <button key="close" onClick=${closeDialog}>Close</button>
      </footer>
    <//>
  `;
}

function Parts({ instructions, tools, settings, messages }) {
  const [count, setCount] = useState(MESSAGES);
  const folded = (title, content, isOpen = false) => html`
    <details open=${isOpen}>
      <summary><${Icon} name="chevron-right" />${title}</summary>
      <div>${content}</div>
    </details>
  `;
  const heading = (text) => html`<h3>${text}</h3>`;
  const tool = ({ name, description, parameters }) =>
    folded(html`<code>${visible(name)}</code>`, html`<p>${description}</p><pre>${parameters}</pre>`);
  const first = Math.max(0, messages.length - count);
  const earlier = html`<button class="link" onClick=${() => setCount(count * 10)}>Show earlier messages (${number(first)})</button>`;
  return html`
    ${folded(
      heading(instructions ? "Instructions" : "No instructions"),
      html`<${LongText} class="code" text=${visible(instructions)} chars=${3000} lines=${30} />`,
      Boolean(instructions),
    )}
    ${folded(heading(plural(tools.length, "tool")), tools.map(tool))}
    ${settings.length > 0 && folded(heading("Settings"), html`<${Fields} fields=${settings} />`, true)}
    ${folded(
      heading(plural(messages.length, "message")),
      [first > 0 && earlier, messages.slice(first).map((message, i) => html`<${Message} key=${first + i} ...${message} />`)],
      true,
    )}
  `;
}

function Message({ role, source, is_error, text, tool_calls, images, files }) {
  const attached = dotted(images.length && plural(images.length, "image"), ...files.map((file) => file.name));
  return html`
    <div class="part">
      <h4>${dotted(capitalized(role === "user" ? source : role), is_error && "error")}</h4>
      <div>
        ${text && html`<${LongText} class="code" text=${visible(text)} />`}
        ${tool_calls.map((call) => html`<${LongText} class="code hint" text=${visible(`${call.name} ${call.arguments}`)} />`)}
        ${attached && html`<p class="hint">${attached}</p>`}
      </div>
    </div>
  `;
}
