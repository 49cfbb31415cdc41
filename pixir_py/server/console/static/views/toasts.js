// Short messages about an action. A failure, or one with a link, stays longer.
import { Icon, html, shared } from "../lib/ui.js";

const toast = shared(null);

export function tell(text, { isError = false, link = null } = {}) {
  const mine = { text, isError, link };
  toast.set(mine);
  setTimeout(() => toast.get() === mine && toast.set(null), isError || link ? 15_000 : 4000);
}

export const report = (error) => error.status === 401 || tell(error.message, { isError: true });

export function Toasts() {
  const shown = toast.use();
  return html`
    <div class="toasts" aria-live="polite">
      ${shown && html`
        <p class="toast ${shown.isError ? "bad" : ""}">
          <${Icon} name=${shown.isError ? "triangle-alert" : "check"} />
          <span>${shown.text}</span>
          ${shown.link && html`<a href=${shown.link} onClick=${() => toast.set(null)}>Open it</a>`}
          <button class="plain square" aria-label="Dismiss" onClick=${() => toast.set(null)}>
            <${Icon} name="x" />
          </button>
        </p>
      `}
    </div>
  `;
}
