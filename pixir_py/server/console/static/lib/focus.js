// Keeps the keyboard's place. When the focused element is moved or removed, a browser would go back to the page's top.

const TYPING_MILLISECONDS = 1500;

export const isTextBox = (element) => element?.matches("input, textarea, select");

// Someone whose text box has gone may type on, into the page. No key is a shortcut until they have typed and paused.
let typedAt = -Infinity;
export const isTyping = () => performance.now() - typedAt < TYPING_MILLISECONDS;
export const setTyping = (value) => void (typedAt = value ? performance.now() : -Infinity);

// Runs `act` now, or when whoever is writing in a text box has paused.
let wroteAt = -Infinity;
document.addEventListener("input", () => (wroteAt = performance.now()));
export function afterTyping(act) {
  const left = wroteAt + TYPING_MILLISECONDS - performance.now();
  left > 0 ? setTimeout(afterTyping, left, act) : act();
}

// The focused element, and then those of its ancestors that can take the focus.
let trail = [];

document.addEventListener("focusin", (event) => {
  trail = [event.target, ...event.composedPath().filter((node) => node.matches?.("[tabindex]"))];
});
document.addEventListener("pointerdown", () => ((trail = []), setTyping(false)));
addEventListener("popstate", () => ((trail = trail.filter((x) => !isTextBox(x))), setTyping(false)));

new MutationObserver(() => {
  if (document.activeElement !== document.body) return;
  if (isTextBox(trail[0]) && !trail[0].isConnected) typedAt = Infinity;
  trail = trail.filter((element) => element.isConnected);
  trail[0]?.focus({ preventScroll: true });
}).observe(document.body, { subtree: true, childList: true });

// Focuses the element that is `step` after the focused one, among those that match and are shown.
export function focusNext(selector, step = 1) {
  const all = [...document.querySelectorAll(selector)].filter((x) => x.offsetParent);
  const index = all.findIndex((element) => element.contains(document.activeElement));
  const follows = (x) => document.activeElement.compareDocumentPosition(x) & Node.DOCUMENT_POSITION_FOLLOWING;
  const next = index < 0 ? (all.find((x) => x.ariaCurrent) ?? all.find(follows) ?? all[0]) : all.at((index + step) % all.length);
  next?.focus();
  return next;
}

// For `onKeyDown` of a list or a menu that is one stop for Tab.
export const arrowKeys = (selector) => (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && focusNext(selector, step)) event.preventDefault();
};
