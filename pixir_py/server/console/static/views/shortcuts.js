// Keys that move about the page. None changes anything, so stray typing can do no harm.
import { focusNext, isTextBox, isTyping, setTyping } from "../lib/focus.js";
import { go } from "../lib/route.js";
import { html, shared, useLayoutEffect } from "../lib/ui.js";
import { Dialog, closeDialog } from "./controls.js";

export const isHelpOpen = shared(false);

const press = (id) => document.getElementById(id)?.click();
const KEYS = new Map([
  ["/", ["Search", () => focusNext("#search")]],
  ["j", ["Next session in the list", () => focusNext(".session-row")]],
  ["k", ["Previous session", () => focusNext(".session-row", -1)]],
  ["n", ["New session", () => go("#new")]],
  ["i", ["Inbox", () => go("#inbox")]],
  ["r", ["Next review or question", () => focusNext(".wait")]],
  ["m", ["Write a message", () => focusNext("#message")]],
  ["t", ["The turn's buttons: interrupt, resume, retry", () => focusNext(".turn-bar")]],
  [".", ["The session's actions", () => press("actions")]],
  ["d", ["Details: children, timers, state", () => focusNext(".details") ?? press("show-details")]],
  ["?", ["This list", () => isHelpOpen.set(true)]],
]);

function onKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || document.querySelector("dialog[open]"))
    return;
  if (event.key === "Escape") {
    setTyping(false);
    if (isTextBox(event.target)) event.target.parentElement.closest("[tabindex]")?.focus();
  }
  if (isTextBox(event.target) || event.key.length > 1) return;
  if (isTyping() || !KEYS.has(event.key)) {
    setTyping(isTyping() || event.key !== " "); // A space alone presses a button, or scrolls.
  } else {
    event.preventDefault();
    KEYS.get(event.key)[1]();
  }
}

export function Shortcuts() {
  useLayoutEffect(() => {
    document.addEventListener("keydown", onKeyDown);
    return () => document.removeEventListener("keydown", onKeyDown);
  }, []);
  return (
    isHelpOpen.use() &&
    html`
      <${Dialog} title="Keyboard shortcuts" onClose=${() => isHelpOpen.set(false)}>
        <dl class="keys">
          <dt><kbd>Esc</kbd></dt>
          <dd>Leave a text box</dd>
          ${[...KEYS].map(
            ([key, [what]]) => html`
              <dt><kbd>${key}</kbd></dt>
              <dd>${what}</dd>
            `,
          )}
        </dl>
        <footer><button onClick=${closeDialog}>Close</button></footer>
      <//>
    `
  );
}
