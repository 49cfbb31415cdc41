// A turn's thumbs, and the note that goes with them.
import { request, sessionPath } from "../lib/api.js";
import { stored } from "../lib/storage.js";
import { Icon, html, useLayoutEffect, useRef } from "../lib/ui.js";
import { Action, Problem, useAction } from "./controls.js";
import { LongText } from "./values.js";

export const RATINGS = { up: "Liked", down: "Disliked" };

const rate = (sessionId, turn, rating, note = null) =>
  request("POST", sessionPath(sessionId, "/ratings"), { turn, rating, note });

// The thumb that is pressed already does nothing, since rating again would drop the note.
export function Thumbs({ sessionId, turn, rated }) {
  const thumb = (rating, label) => html`
    <${Action}
      class="plain square"
      icon="thumbs-${rating}"
      aria-label=${label}
      title=${label}
      aria-pressed=${rated?.rating === rating}
      onPress=${async () => rated?.rating === rating || rate(sessionId, turn, rating)}
    />
  `;
  return html`<span class="thumbs">${thumb("up", "Good answer")}${thumb("down", "Bad answer")}</span>`;
}

export function Rating({ sessionId, turn, rated: { rating, note, by } }) {
  const draft = stored(`rating:${JSON.stringify([sessionId, turn])}`, { text: null });
  const { text } = draft.use();
  const { run, isBusy, problem } = useAction();
  const [box, wasWriting] = [useRef(), useRef(text !== null)];
  useLayoutEffect(() => {
    if (!wasWriting.current) box.current?.focus();
    wasWriting.current = text !== null;
  });
  // The box stays if more was typed while the note was on its way.
  const save = () => rate(sessionId, turn, rating, text.trim() || null).then(() => draft.get().text === text && draft.clear());
  return html`
    <div class="rating" data-rating=${rating}>
      <p class="caption">
        <${Icon} name="thumbs-${rating}" />
        <span class="clip">${RATINGS[rating]}${by && ` by ${by}`}</span>
        ${text === null && html`
          <button class="link" onClick=${() => draft.change({ text: note ?? "" })}>${note ? "Edit the note" : "Add a note"}</button>
        `}
      </p>
      ${note && html`<${LongText} class="note" text=${note} />`}
      ${text !== null && html`
        <form key="form" class="answers" onSubmit=${(event) => (event.preventDefault(), run(save))}>
          <input ref=${box} aria-label="Note on the rating" value=${text} onInput=${(event) => draft.change({ text: event.target.value })} />
          <button class="primary" aria-disabled=${isBusy}>Save</button>
          <button type="button" onClick=${draft.clear}>Cancel</button>
        </form>
      `}
      <${Problem} text=${problem} />
    </div>
  `;
}
