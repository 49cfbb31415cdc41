// The card with which a review is decided, or a call is given its result. The inbox and the conversation both show it.
import { request, sessionPath } from "../lib/api.js";
import { number, titleOf, visible } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { useSteadyRows } from "../lib/steady.js";
import { stored } from "../lib/storage.js";
import { Icon, html, shared, useEffect, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { IconButton, Problem, Time, useAction } from "./controls.js";
import { tell } from "./toasts.js";
import { Fields, LongText, fieldsAsJson } from "./values.js";

const CARDS = 5;
const OUTCOMES = { approved: "Approved", denied: "Denied", answered: "Answered", expired: "Expired" };

export const keyOfWait = (wait) => JSON.stringify([wait.session_id, wait.id, wait.requested]);

// What has been typed in each card, which outlasts leaving it and a reload.
const typedIn = (key) => stored(`wait:${key}`, { text: "", edited: null });
const hasTyped = (key) => typedIn(key).get().text !== "" || typedIn(key).get().edited !== null;

// By key, what the person has done with a card: "sending" an answer, "answered", "too late" or "dismissed".
const doings = shared(new Map());
const setDoing = (key, doing) => doings.set(new Map(doings.get()).set(key, doing));

// The cards for these open waits, as steady rows. One whose wait has ended stays in place, with `isGone`:
//  - if the person was typing in it or had the focus there, until they dismiss it. Else their keys would go elsewhere;
//  - if they answered it, while other cards are open. Else another's buttons would move under their finger.
export function useWaitCards(waits) {
  const done = doings.use();
  const inUse = useRef(new Set()).current;
  return useSteadyRows(waits, keyOfWait, ({ key }) => {
    if (done.get(key) === "dismissed") return false;
    if (done.get(key) === "answered") return waits.length > 0;
    const hasFocus = document.activeElement.closest("[data-card]")?.dataset.card === key;
    if (hasFocus || done.get(key) || hasTyped(key)) inUse.add(key);
    return inUse.has(key) || undefined;
  });
}

// The cards of a few of the `waits`, and of those that are `wanted`. One that was shown stays for as long as it is open.
export function WaitCards({ waits, wanted = [], sessionId }) {
  const shown = useRef(new Set()).current;
  const kept = waits.filter((wait) => shown.has(wait.id));
  const fresh = waits.filter((wait) => !shown.has(wait.id)).slice(0, Math.max(0, CARDS - kept.length));
  const [cards] = useWaitCards([...wanted, ...kept, ...fresh]);
  for (const { item } of cards) shown.add(item.id);
  const hidden = waits.length - cards.filter((card) => !card.isGone).length;
  return html`
    <div class="cards">
      ${cards.map(({ key, item, isGone }) => html`<${Wait} key=${key} wait=${item} sessionId=${sessionId} isEnded=${isGone} />`)}
      ${hidden > 0 && html`<p class="hint">${number(hidden)} more will appear as these are answered.</p>`}
    </div>
  `;
}

const askAbout = ({ session_id: id, id: wait_id, call_id }) =>
  request("GET", `console/wait?${new URLSearchParams({ id, wait_id, call_id })}`);

// The `session` that the wait belongs to, and its `outcome` once it has ended.
export function useAboutWait(wait, isEnded, isWanted = true) {
  const [about, setAbout] = useState({});
  useEffect(() => {
    const show = (fresh) => setAbout((old) => (old.outcome ? old : fresh));
    if (isWanted) askAbout(wait).then(show, () => {}); // If the session is gone, there is no more to say.
  }, [isEnded, isWanted]);
  return about;
}

export function outcomeInWords(outcome) {
  if (!outcome) return "No longer open";
  if (outcome.by === "expiry") return OUTCOMES.expired;
  if (outcome.kind === "closed") return "Closed without an answer";
  return `${OUTCOMES[outcome.kind]}${outcome.edited ? " as edited" : ""}${outcome.by ? ` by ${outcome.by}` : ""}`;
}

export function Asker({ wait, session }) {
  return html`
    <a class="child-link" href=${sessionLink(wait.session_id)}>
      <${Icon} name="corner-down-right" />
      <span class="clip">${session ? `Asked by ${session.agent}: ${titleOf(session)}` : "Asked by a child"}</span>
    </a>
  `;
}

// `sessionId` is the session that the card is shown for. The wait may be a descendant's.
export function Wait({ wait, sessionId, isEnded }) {
  const { run, isBusy, problem } = useAction();
  const key = keyOfWait(wait);
  const isOfChild = wait.session_id !== sessionId;
  const about = useAboutWait(wait, isEnded, isEnded || isOfChild);
  const doing = doings.use().get(key);
  const isReview = wait.kind === "review";
  const [icon, heading] = isReview
    ? ["shield-alert", "Needs approval"]
    : wait.question === null
      ? ["clock", "Waits for a result"]
      : ["circle-question-mark", "Question"];

  // `makeBody` gives an object or JSON text, and may throw. `confirmation` says what was done.
  async function send(confirmation, makeBody) {
    const [rest, name] = isReview ? ["/reviews/-", "review_id"] : ["/waits/-", "call_id"];
    const body = makeBody();
    setDoing(key, "sending");
    try {
      const { status } = await request("POST", sessionPath(wait.session_id, rest, { [name]: wait.id }), body);
      setDoing(key, "answered");
      if (status !== "hibernated") return tell(confirmation);
      tell(`${confirmation} But the turn could not go on. Open the session to resume it.`, { isError: true });
    } catch (error) {
      const isTooLate = error.status === 404 || error.code === "already_decided";
      setDoing(key, isTooLate ? "too late" : undefined);
      if (!isTooLate) throw error;
      const { outcome } = await askAbout(wait).catch(() => ({}));
      tell(`Your answer came too late, and was not used. ${outcomeInWords(outcome)}.`, { isError: true });
    }
  }
  const isClosed = isEnded || doing === "answered" || doing === "too late";
  const answer = (...how) => isClosed || run(() => send(...how));
  useEffect(() => () => doings.get().get(key) === "answered" && typedIn(key).clear(), []);
  const dismiss = () => (typedIn(key).clear(), setDoing(key, "dismissed"));

  // A closed card's buttons do nothing, but stay in the order of Tab: keys that were meant for them go no further.
  const controls = { wait, answer, draft: typedIn(key), closed: { "aria-disabled": isClosed } };
  return html`
    <section
      class="card ${isEnded ? "ended" : "wait"}"
      data-card=${key}
      data-kind=${wait.kind}
      data-outcome=${about.outcome?.kind}
      tabindex="-1"
      aria-label="${isEnded ? "Ended" : heading}: ${wait.tool}"
      aria-busy=${isBusy}
    >
      <header>
        <${Icon} name=${isEnded ? (["approved", "answered"].includes(about.outcome?.kind) ? "check" : "ban") : icon} />
        <h3 class="clip">${isEnded ? outcomeInWords(about.outcome) : heading}</h3>
        ${wait.question === null && html`<code class="clip">${visible(wait.tool)}</code>`}
        <span class="when">
          ${
            isEnded
              ? html`<${IconButton} icon="x" label="Close this card" onClick=${dismiss} />`
              : html`${wait.expires !== null && "expires "}<${Time} time=${wait.expires ?? wait.requested} />`
          }
        </span>
      </header>
      ${isOfChild && html`<${Asker} wait=${wait} session=${about.session} />`}
      ${wait.reason && html`<${LongText} text=${wait.reason} />`}
      ${
        wait.question !== null
          ? html`<${LongText} class="question" text=${wait.question} chars=${4000} lines=${40} />`
          : wait.arguments.length > 0 && html`<${Fields} fields=${wait.arguments} chars=${4000} lines=${40} />`
      }
      ${
        wait.allowed
          ? html`<${isReview ? Decision : Result} ...${controls} />`
          : html`<p class="hint">You may not ${isReview ? "decide" : "answer"} this. It waits for someone who may.</p>`
      }
      ${isEnded && !["sending", "answered"].includes(doing) && hasTyped(key) && html`
        <p class="hint" role="status">This ended before you answered, so what you typed was not used.</p>
      `}
      <${Problem} text=${problem} />
    </section>
  `;
}

// Typed JSON is checked, and then sent as it was typed, since parsing it would round large numbers.
function checkedJson(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`That is not valid JSON: ${error.message}`);
  }
  return text;
}

function Decision({ wait, answer, draft, closed }) {
  const { text: note, edited } = draft.use();
  const [editor, wasEditing] = [useRef(), useRef(edited !== null)];
  useLayoutEffect(() => {
    if (!wasEditing.current) editor.current?.focus();
    wasEditing.current = edited !== null;
  });
  const original = fieldsAsJson(wait.arguments);
  const isChanged = edited !== null && edited !== original;
  const decision = (approve) => ({ approve, note: note.trim() || null });

  function approval() {
    if (!isChanged) return decision(true);
    // The server would take `null` for "unchanged", and run the call as the model wrote it.
    if (!checkedJson(edited).trimStart().startsWith("{")) throw new Error("The arguments must be a JSON object.");
    return `{"arguments": ${edited}, ${JSON.stringify(decision(true)).slice(1)}`;
  }

  return html`
    ${edited !== null && html`
      <textarea
        ref=${editor}
        class="code"
        aria-label="Arguments"
        spellcheck=${false}
        autocapitalize="off"
        rows=${Math.min(original.split("\n").length, 16)}
        value=${edited}
        onInput=${(event) => draft.change({ edited: event.target.value })}
      />
    `}
    <div class="answers" data-steady>
      <input
        aria-label="Note"
        placeholder="Add a note"
        value=${note}
        onInput=${(event) => draft.change({ text: event.target.value })}
      />
      <button class="primary" ...${closed} onClick=${() => answer(`Approved: ${wait.tool}.`, approval)}>
        <${Icon} name="check" />
        ${isChanged ? "Approve as edited" : "Approve"}
      </button>
      <button class="danger" ...${closed} onClick=${() => answer(`Denied: ${wait.tool}.`, () => decision(false))}>
        Deny
      </button>
      <button onClick=${() => draft.change({ edited: edited === null ? original : null })}>
        ${edited === null ? "Edit" : "Discard edit"}
      </button>
    </div>
  `;
}

function Result({ wait, answer, draft, closed }) {
  const { text } = draft.use();
  const isQuestion = wait.question !== null;
  const isLine = wait.takes_text || wait.only_choices;
  const field = { value: text, required: true, onInput: (event) => draft.change({ text: event.target.value }) };
  const give = (makeJson) => answer(isQuestion ? "Answered." : `Result given: ${wait.tool}.`, () => `{"value": ${makeJson()}}`);
  const submit = (event) => {
    event.preventDefault();
    const chosen = wait.only_choices && wait.choices.find(([label]) => label === text.trim());
    if (chosen) give(() => chosen[1]);
    else if (event.submitter?.name === "error") answer(`Failure reported: ${wait.tool}.`, () => ({ error: text }));
    else give(() => (wait.takes_text ? JSON.stringify(text) : checkedJson(text)));
  };
  const hint = wait.only_choices ? "Or say why it failed" : isQuestion ? "Type an answer" : "The result, or why it failed";
  return html`
    <form data-steady onSubmit=${submit}>
      ${isLine && wait.choices.length > 0 && html`
        <div class="choices">
          ${wait.choices.map(
            ([label, json]) => html`<button type="button" ...${closed} onClick=${() => give(() => json)}>${label}</button>`,
          )}
        </div>
      `}
      ${!isLine && html`
        <details>
          <summary>
            <${Icon} name="chevron-right" />
            The result's JSON Schema
          </summary>
          <pre>${wait.schema}</pre>
        </details>
        <textarea
          class="code"
          rows="3"
          aria-label="Result"
          placeholder="The result as JSON, or why it failed"
          spellcheck=${false}
          ...${field}
        />
      `}
      <div class="answers">
        ${isLine && html`<input aria-label=${isQuestion ? "Answer" : "Result"} placeholder=${hint} ...${field} />`}
        ${!wait.only_choices && html`<button class="primary" ...${closed}>${isQuestion ? "Answer" : "Give result"}</button>`}
        ${(!isQuestion || wait.only_choices) && html`<button class="danger" name="error" ...${closed}>Report failure</button>`}
      </div>
    </form>
  `;
}
