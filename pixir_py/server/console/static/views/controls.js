// Buttons, dialogs and the other small parts that many views use.
import { capitalized, date, relative } from "../lib/format.js";
import { Icon, html, useLayoutEffect, useRef, useState, useTicks } from "../lib/ui.js";
import { report, tell } from "./toasts.js";

// Runs one piece of work at a time, and keeps the text of its failure.
export function useAction() {
  const [status, setStatus] = useState({ isBusy: false, problem: null });
  const isRunning = useRef(false);
  async function run(work) {
    if (isRunning.current) return;
    isRunning.current = true;
    setStatus({ isBusy: true, problem: null });
    let problem = null;
    try {
      await work();
    } catch (error) {
      problem = error.message;
    }
    isRunning.current = false;
    setStatus({ isBusy: false, problem });
  }
  return { ...status, run };
}

// A button for a request. While it is busy it is not `disabled`, which would take the focus from it.
export function Action({ icon, onPress, children, ...props }) {
  const { run, isBusy } = useAction();
  const press = () => run(() => onPress().catch(report));
  return html`
    <button type="button" aria-disabled=${isBusy} onClick=${press} ...${props}>
      ${
        icon && html`<${Icon} name=${isBusy ? "loader-circle" : icon} />`
      }${children}
    </button>
  `;
}

export function IconButton({ icon, label, ...props }) {
  return html`
    <button type="button" class="plain square" aria-label=${label} title=${label} ...${props}>
      <${Icon} name=${icon} />
    </button>
  `;
}

// Browsers give no clipboard to a page on plain HTTP, except on this machine.
export function Copy({ text, label }) {
  const copy = () => navigator.clipboard.writeText(text).then(() => tell("Copied."), report);
  return (navigator.clipboard && html`<${IconButton} icon="copy" label=${label} onClick=${copy} />`);
}

export function Dialog({ title, onClose, children, ...props }) {
  const element = useRef();
  useLayoutEffect(() => element.current.showModal(), []);
  return html`
    <dialog ref=${element} aria-label=${title} onClose=${onClose} ...${props}>
      <h2>${title}</h2>
      ${children}
    </dialog>
  `;
}

export const closeDialog = (event) => event.target.closest("dialog").close();

export function Form({ title, button, tone = "primary", onSubmit, onClose, children }) {
  const { run, isBusy, problem } = useAction();
  const submit = (event) => {
    event.preventDefault();
    run(() => onSubmit(new FormData(event.target)).then(() => closeDialog(event)));
  };
  return html`
    <${Dialog} title=${title} onClose=${onClose}>
      <form onSubmit=${submit}>
        ${children}
        <${Problem} text=${problem} />
        <footer>
          <button type="button" onClick=${closeDialog}>Cancel</button>
          <button class=${tone} aria-disabled=${isBusy}>${button}</button>
        </footer>
      </form>
    <//>
  `;
}

export function Problem({ text }) {
  return (
    text &&
    html`
      <p class="problem" role="alert">
        <${Icon} name="triangle-alert" />
        <span>${text}</span>
      </p>
    `
  );
}

export function Status({ status }) {
  return html`<span class="status" data-status=${status}>${capitalized(status)}</span>`;
}

export function Time({ time }) {
  useTicks(time > Date.now() / 1000 ? 1000 : 20_000);
  return html`<time title=${date(time)}>${relative(time)}</time>`;
}

export function Placeholder({ icon, title, children }) {
  return html`
    <div class="placeholder">
      <span class="emblem"><${Icon} name=${icon} /></span>
      <h3>${title}</h3>
      ${children}
    </div>
  `;
}

export function Loading({ what }) {
  return html`
    <p class="loading" role="status">
      <${Icon} name="loader-circle" />
      ${what}…
    </p>
  `;
}

// `options` are pairs of a value and its label.
export function Chips({ label, options, value, onChoose }) {
  const chip = ([one, text]) => html`<button class="chip" aria-pressed=${one === value} onClick=${() => onChoose(one)}>${text}</button>`;
  return html`<div class="chips" role="group" aria-label=${label}>${options.map(chip)}</div>`;
}

// The head of the main pane. Its children are buttons.
export function Top({ title, about, children }) {
  return html`
    <header class="top">
      <a class="button plain square back" href="#" aria-label="Back to sessions"><${Icon} name="chevron-left" /></a>
      <div class="heading">
        ${title && html`<h2 class="clip" title=${title}>${title}</h2>`}
        ${about && html`<p class="clip">${about}</p>`}
      </div>
      ${children}
    </header>
  `;
}
