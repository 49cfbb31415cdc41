// The scrolling log: earlier pages on demand, the entries with a footer for each turn, and queued prompts.
import { attachmentPath, fetchBlob, request, sessionPath } from "../lib/api.js";
import { titleOf } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { settleWithin } from "../lib/steady.js";
import { keepFile } from "../lib/storage.js";
import { Icon, html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../lib/ui.js";
import { Attachments } from "./attachments.js";
import { Background } from "./background.js";
import { Action, Placeholder, Problem, useAction } from "./controls.js";
import { Entry } from "./entries.js";
import { tell } from "./toasts.js";
import { LongText } from "./values.js";
import { useWaitCards } from "./wait.js";
import { TurnFooter } from "./waterfall.js";

const NEAR_END_PIXELS = 40;
const NEAR_TOP_PIXELS = 400;
const UNFOLDING_MILLISECONDS = 1000;
const PENDING = {
  steered: "Joins this turn at its next step",
  queued: "Queued for after this turn",
  message: "From an agent, and not read yet",
};

export function Conversation({ state, place, draft, addEarlier }) {
  const { session, entries, turns, ratings, earlier, pending } = state;
  const { scroller, isAtEnd, goToEnd, goTo, onScroll, onClick } = useFollowedEnd(entries[0]?.id);
  const loading = useAction();
  const loadEarlier = (more) =>
    loading.run(async () => {
      const query = new URLSearchParams({ id: session.id, cursor: earlier, ...more });
      addEarlier(earlier, await request("GET", `console/earlier?${query}`));
    });
  const scrolled = (event) => {
    if (!event.currentTarget.isConnected) return; // a scroll's event can come after its page has gone
    onScroll();
    if (earlier && !loading.problem && event.target.scrollTop < NEAR_TOP_PIXELS) loadEarlier();
  };
  const sending = draft.use().outbox.filter((message) => !message.isUnconfirmed);
  useLayoutEffect(() => void (sending.length && goToEnd()), [sending.length]);

  // A row with an excerpt opens at its place, which may be in an earlier page.
  const reached = useRef();
  useEffect(() => {
    if (!place || reached.current === place || loading.isBusy) return;
    const hasWord = (entry) => (place.find ? (entry.text ?? entry.result?.text)?.includes(place.find) : entry.kind !== "notice");
    const entry = entries.findLast((one) => one.turn === place.turn && hasWord(one));
    if (!entry && earlier && !loading.problem) return void loadEarlier({ reach: place.seq });
    reached.current = place;
    const element = entry && scroller.current.querySelector(`[data-entry="${CSS.escape(entry.id)}"]`);
    if (element) goTo(element);
  }, [place, earlier, loading.isBusy]);

  const waits = useMemo(() => entries.flatMap((x) => x.waits?.map((wait) => ({ ...wait, entry: x.id })) ?? []), [entries]);
  const [cards] = useWaitCards(waits);
  const cardKeys = cards.map(({ key, isGone }) => key + isGone).join();
  const rows = useMemo(() => rowsOf(state, cards), [entries, turns, ratings, session.status, cardKeys]);

  return html`
    <div class="conversation">
      <div
        ref=${scroller}
        class="scroller"
        role="log"
        aria-label="Conversation"
        aria-live="off"
        tabindex="0"
        onScroll=${scrolled}
        onClick=${onClick}
      >
        <div class="column entries">
          ${
            earlier
              ? html`
                  <div class="earlier">
                    <button aria-disabled=${loading.isBusy} onClick=${() => loadEarlier()}>
                      ${loading.isBusy ? "Loading…" : "Show earlier messages"}
                    </button>
                    <${Problem} text=${loading.problem} />
                  </div>
                `
              : html`<${Beginning} session=${session} isEmpty=${!entries.length && !pending.length} />`
          }
          ${rows}
          <${Background} sessions=${state.background} sessionId=${session.id} />
          ${pending.map(
            (input) => html`<${Pending} key=${input.id} input=${input} sessionId=${session.id} draft=${draft} />`,
          )}
        </div>
      </div>
      ${!isAtEnd && html`
        <button class="to-end" onClick=${goToEnd}>
          <${Icon} name="arrow-down" />
          Latest
        </button>
      `}
    </div>
  `;
}

function rowsOf({ entries, turns, ratings, session }, cards) {
  const { id: sessionId, status, is_child, is_fork, may_see_requests: maySeeRequests } = session;
  const openAs = { orphaned: "stalled", hibernated: "stalled", waiting: "waiting" }[status] ?? "running";
  const cardsOf = Map.groupBy(cards, (card) => card.item.entry);
  const lastCopied = is_fork && entries[0]?.turn === null && entries.find((_, i) => entries[i + 1]?.turn !== null);
  const lastOfTurn = new Map(entries.map((entry) => [entry.turn, entry]));
  const spans = Object.values(turns).flatMap((turn) => Object.values(turn.spans));
  const runs = new Map(spans.filter((span) => span.kind !== "review").map((span) => [span.call_id, span]));
  return entries.flatMap((entry) => {
    const about = { run: runs.get(entry.id), cards: cardsOf.get(entry.id), openAs, sessionId, maySeeRequests };
    const row = html`<${Entry} key=${entry.id} entry=${entry} ...${about} />`;
    if (entry === lastCopied) return [row, html`<p key="fork" class="divider"><${Icon} name="git-fork" />The fork begins here</p>`];
    const turn = lastOfTurn.get(entry.turn) === entry && turns[entry.turn];
    if (!turn) return [row];
    const footer = { turn, sessionId, maySeeRequests, isRoot: !is_child, rated: ratings[turn.number] };
    return [row, html`<${TurnFooter} key="turn ${turn.number}" ...${footer} />`];
  });
}

// Keeps the end in view as the log grows, until the person scrolls up, unfolds something, selects text or is in a card
// that has ended. When `firstId` changes, entries have been added above, and the view keeps its distance from the end.
function useFollowedEnd(firstId) {
  const scroller = useRef();
  const place = useRef({ follows: true, top: 0, height: 0 }).current;
  const [isAtEnd, setAtEnd] = useState(true);

  function measure() {
    const { scrollTop, scrollHeight, clientHeight } = scroller.current;
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS) place.follows = true;
    else if (scrollTop < place.top) place.follows = false;
    Object.assign(place, { top: scrollTop, height: scrollHeight });
    setAtEnd(place.follows);
  }
  function goToEnd() {
    const before = scroller.current.scrollTop;
    scroller.current.scrollTop = scroller.current.scrollHeight;
    if (scroller.current.scrollTop !== before) settleWithin(scroller.current);
    measure();
  }
  function onResize() {
    const { unfolded } = place;
    if (unfolded?.offsetHeight < scroller.current.clientHeight) unfolded.scrollIntoView({ block: "nearest" });
    const { isCollapsed, anchorNode } = getSelection();
    const isSelecting = !isCollapsed && scroller.current.contains(anchorNode);
    if (isSelecting || scroller.current.querySelector(".card.ended:not([aria-busy=true]):focus-within")) place.follows = false;
    measure();
    if (place.follows) goToEnd();
  }
  function goTo(element) {
    scroller.current.querySelector("[data-found]")?.removeAttribute("data-found");
    element.toggleAttribute("data-found", true);
    element.scrollIntoView({ block: "center" });
    measure();
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(onResize);
    observer.observe(scroller.current);
    observer.observe(scroller.current.firstElementChild);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    if (place.follows) goToEnd();
    else scroller.current.scrollTop = place.top + scroller.current.scrollHeight - place.height;
  }, [firstId]);

  function onClick(event) {
    const unfolded = event.target.closest("details:not([open]) > summary, [aria-expanded]")?.parentElement;
    if (!unfolded) return;
    Object.assign(place, { follows: false, unfolded });
    setTimeout(() => (place.unfolded = null), UNFOLDING_MILLISECONDS);
  }
  return { scroller, isAtEnd, goToEnd, goTo, onScroll: measure, onClick };
}

function Beginning({ session, isEmpty }) {
  const parent = session.forked_from;
  return html`
    ${session.is_fork && html`
      <p class="notice">
        <${Icon} name="git-fork" />
        <span>
          ${"Forked from "}
          ${parent ? html`<a href=${sessionLink(parent.id)}>${titleOf(parent)}</a>` : "a session that is gone"}
        </span>
      </p>
    `}
    ${session.is_vacuumed && html`
      <p class="notice">
        <${Icon} name="info" />
        <span>This log was vacuumed, so it begins with the history of that time.</span>
      </p>
    `}
    ${isEmpty && html`
      <${Placeholder} icon="messages-square" title="No messages yet"><p>Write to ${session.agent} below.</p><//>
    `}
  `;
}

function Pending({ input, sessionId, draft }) {
  async function takeBack() {
    // The files are fetched first, so that a message is never withdrawn without them.
    const blobs = await Promise.all(input.attachments.map(({ id }) => fetchBlob(attachmentPath(sessionId, id))));
    const { withdrawn } = await request("DELETE", sessionPath(sessionId, "/inputs/-", { input_id: input.id }));
    if (!withdrawn) return tell("It is too late: the model has that message.", { isError: true });
    if (input.source !== "user") return;
    const files = blobs.map((blob, i) => keepFile(blob, input.attachments[i].name ?? blob.type.replace("/", ".")));
    draft.putBack({ text: input.text, files });
  }
  return html`
    <article class="prompt pending" data-source=${input.source}>
      <${Attachments} sessionId=${sessionId} attachments=${input.attachments} />
      ${input.text && html`<${LongText} class="bubble" text=${input.text} />`}
      <p class="caption">
        ${PENDING[input.kind]}
        <${Action} class="link" onPress=${takeBack}>${input.kind === "message" ? "Discard" : "Take back"}<//>
      </p>
    </article>
  `;
}
