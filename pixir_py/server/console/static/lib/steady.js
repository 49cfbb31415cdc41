// Makes a click land on what the person saw, in a page that changes by itself.
import { useRef, useState } from "./ui.js";

const SETTLE_MILLISECONDS = 800;
const MOST_HELD = 200;
const places = new WeakMap();
const timers = new WeakMap();

// The second click of a double click is not a second decision.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail > 1 && event.target.closest("button")) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);

// An element with `data-steady` takes no press just after it has appeared or moved: that press was meant for another.
function settle(element) {
  element.toggleAttribute("data-settling", true);
  clearTimeout(timers.get(element));
  timers.set(
    element,
    setTimeout(() => element.removeAttribute("data-settling"), SETTLE_MILLISECONDS),
  );
}

// The person's own scrolling is no move. Call this after scrolling for them.
export const settleWithin = (scroller) => scroller.querySelectorAll("[data-steady]").forEach(settle);

new MutationObserver(() => {
  for (const element of document.querySelectorAll("[data-steady]")) {
    const place = element.getBoundingClientRect().top + (element.closest(".scroller")?.scrollTop ?? 0);
    if (!(Math.abs(places.get(element) - place) < 2)) settle(element);
    places.set(element, place);
  }
}).observe(document.body, { subtree: true, childList: true, characterData: true, attributeFilter: ["open", "class"] });

// Keeps a list still while the mouse is over it: new items go last, and one that has left stays, marked `isGone`.
// `stays(row)` may decide that instead, wherever the mouse is. Returns the rows, and the list's handlers.
export function useSteadyRows(items, keyOf, stays = () => undefined) {
  const [isHeld, setHeld] = useState(false);
  const shown = useRef([]);
  const fresh = new Map(items.map((item) => [keyOf(item), { key: keyOf(item), item, isGone: false }]));
  const old = shown.current.filter((row) => fresh.has(row.key) || (stays(row) ?? isHeld));
  const keepsOrder = isHeld || old.some((row) => !fresh.has(row.key));
  const held = keepsOrder ? old.map((row) => [row.key, { ...row, isGone: true }]) : [];
  shown.current = [...new Map([...held, ...fresh]).values()];
  if (isHeld) shown.current = shown.current.slice(0, Math.max(MOST_HELD, items.length));
  const onPointerMove = (event) => setHeld(event.pointerType === "mouse");
  return [shown.current, { onPointerMove, onPointerLeave: () => setHeld(false) }];
}
