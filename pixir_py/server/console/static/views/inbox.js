// Every review and question that waits for this caller, and then the other calls that it may give a result.
import { dotted, number, plural, titleOf } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { stored } from "../lib/storage.js";
import { html, useLayoutEffect, useRef } from "../lib/ui.js";
import { Loading, Placeholder, Top } from "./controls.js";
import { Wait, useWaitCards } from "./wait.js";

export function Inbox({ inbox, counts }) {
  const [rows, handlers] = useWaitCards(inbox?.waits ?? []);
  const [scroller, notePlace] = useRememberedPlace(rows.length > 0);
  const unseen = inbox ? inbox.count + inbox.other_count - inbox.waits.length : 0;
  const summary = dotted(
    inbox?.count && `${plural(inbox.count, "request")}, oldest first`,
    inbox?.other_count && `${plural(inbox.other_count, "call")} waiting for a result`,
  );

  return html`
    <main class="pane">
      <${Top} title="Inbox" about=${summary || "Reviews and questions"} />
      <div ref=${scroller} class="scroller" tabindex="-1" onScroll=${notePlace}>
        <ul class="column inbox" aria-label="Waiting for you" ...${handlers}>
          ${rows.map(
            ({ key, item, isGone }) => html`
              <li key=${key}>
                <p class="origin">
                  <a class="clip" href=${sessionLink(item.root.id)}>${titleOf(item.root)}</a>
                  <span class="tag">${item.root.agent}</span>
                </p>
                <${Wait} wait=${item} sessionId=${item.root.id} isEnded=${isGone} />
              </li>
            `,
          )}
          ${unseen > 0 && html`<li class="hint">${number(unseen)} more will appear as these are answered.</li>`}
        </ul>
        ${!inbox && html`<${Loading} what="Loading the inbox" />`}
        ${
          inbox && !rows.length &&
          html`
            <${Placeholder} icon="inbox" title="Nothing is waiting for you">
              <p>When a tool call needs approval, or an agent asks a question, it appears here.</p>
              ${counts?.rows.length === 0 && html`<a class="button primary" href="#new">Start the first session</a>`}
            <//>
          `
        }
      </div>
    </main>
  `;
}

// The first few cards that were in view or below it, each with its distance from the top. Any may be gone by the return.
const place = stored("inbox", { cards: [] });
const REMEMBERED_CARDS = 10;

function useRememberedPlace(hasCards) {
  const scroller = useRef();
  const cards = () => [...scroller.current.querySelectorAll("[data-card]")];
  const offset = (card) => card.getBoundingClientRect().top - scroller.current.getBoundingClientRect().top;
  useLayoutEffect(() => {
    const byKey = new Map(cards().map((card) => [card.dataset.card, card]));
    const [key, was] = place.get().cards.find(([key]) => byKey.has(key)) ?? [];
    if (key) scroller.current.scrollTop += offset(byKey.get(key)) - was;
  }, [hasCards]);
  function notePlace() {
    const below = cards().filter((card) => offset(card) + card.offsetHeight > 0);
    const kept = scroller.current.scrollTop > 0 ? below.slice(0, REMEMBERED_CARDS) : [];
    place.change({ cards: kept.map((card) => [card.dataset.card, offset(card)]) });
  }
  return [scroller, notePlace];
}
