// The message box. One element serves every session, so that it never goes from under the cursor.
import { dropFile, keepFile } from "../lib/storage.js";
import { Icon, html, useLayoutEffect, useRef } from "../lib/ui.js";
import { IconButton, Problem } from "./controls.js";

const isTouch = matchMedia("(pointer: coarse)");

// `agent` is for a session that the message will start.
export function Composer({ draft, agent, placeholder }) {
  const { text, files, outbox, problem } = draft.use();
  const [box, picker] = [useRef(), useRef()];
  const isEmpty = () => !draft.get().text.trim() && !draft.get().files.length;
  useLayoutEffect(() => {
    // Someone who opens sessions by keys will press more of them, and one who is typing keeps the cursor.
    const keepsFocus = document.activeElement.matches(".session-row:focus-visible");
    if (!isTouch.matches && (!keepsFocus || agent !== null)) box.current.focus();
  }, [draft]);
  useLayoutEffect(() => {
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [text]);

  function send(event) {
    event.preventDefault();
    if (!isEmpty()) draft.send(agent);
  }
  const onKeyDown = (event) =>
    event.key === "Enter" && !event.shiftKey && !event.isComposing && !isTouch.matches && send(event);
  function attach(event, chosen) {
    if (!chosen.length) return;
    event.preventDefault();
    draft.change({ files: [...files, ...Array.from(chosen, (file) => keepFile(file, file.name))] });
    picker.current.value = "";
  }
  function detach(file) {
    draft.change({ files: files.filter((other) => other !== file) });
    dropFile(file);
  }

  return html`
    ${outbox
      .filter((message) => message.isUnconfirmed)
      .map((message) => html`<${Unconfirmed} key=${message.id} ...${{ message, draft, agent }} />`)}
    <${Problem} text=${problem} />
    <form key="form" class="composer" onSubmit=${send} onDrop=${(event) => attach(event, event.dataTransfer.files)}>
      ${files.length > 0 && html`
        <div class="attachments">
          ${files.map(
            (file) => html`
              <button type="button" aria-label="Remove ${file.name}" onClick=${() => detach(file)}>
                <span class="clip">${file.name}</span>
                <${Icon} name="x" />
              </button>
            `,
          )}
        </div>
      `}
      <textarea
        ref=${box}
        id="message"
        rows="1"
        aria-label="Message"
        placeholder=${placeholder}
        value=${text}
        onKeyDown=${onKeyDown}
        onInput=${(event) => draft.change({ text: event.target.value })}
        onPaste=${(event) => event.clipboardData.types.includes("text/plain") || attach(event, event.clipboardData.files)}
      />
      <input ref=${picker} type="file" multiple hidden onChange=${(event) => attach(event, event.target.files)} />
      <${IconButton}
        icon="paperclip"
        label="Attach an image, a PDF or a text file"
        onClick=${() => picker.current.click()}
      />
      <button class="primary square" aria-label="Send" title="Send" aria-disabled=${isEmpty()}>
        <${Icon} name=${outbox.some((message) => !message.isUnconfirmed) ? "loader-circle" : "arrow-up"} />
      </button>
    </form>
  `;
}

function Unconfirmed({ message, draft, agent }) {
  return html`
    <div class="unconfirmed" role="alert">
      <div>
        <p class="clip">${message.text || message.files.map((file) => file.name).join(", ")}</p>
        <p class="hint">The server did not answer, so this may have arrived. Sending it again cannot run it twice.</p>
      </div>
      <button class="primary" onClick=${() => draft.sendAgain(message, agent)}>Send again</button>
      <button onClick=${() => draft.edit(message)}>Edit</button>
    </div>
  `;
}
