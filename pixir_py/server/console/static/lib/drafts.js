// Each session's unsent message, and the sending of it.
//
// A message leaves the box for the `outbox`, under an id that is its `request_id`. If the server refuses it, it goes
// back into the box. If no answer comes, it may have arrived: it then stays in the outbox, `isUnconfirmed`, until the
// conversation shows it or it is sent again under the same id. So no message runs twice, and no id is used for two.
import { request, sessionPath } from "./api.js";
import { currentView, go, sessionLink } from "./route.js";
import { dropFile, findFile, stored } from "./storage.js";
import { randomId } from "./ui.js";

const drafts = new Map();

// With null, the draft of a session that its first message will make.
export function draftOf(sessionId) {
  if (!drafts.has(sessionId)) drafts.set(sessionId, openDraft(sessionId));
  return drafts.get(sessionId);
}

function openDraft(sessionId) {
  const name = () => `draft:${JSON.stringify(sessionId)}`;
  const draft = stored(name(), { text: "", files: [], outbox: [], problem: null });
  const changeOutbox = (edit) => draft.change({ outbox: edit(draft.get().outbox) });
  const isPending = ({ id }) => draft.get().outbox.some((message) => message.id === id);
  const remove = ({ id }) => changeOutbox((all) => all.filter((message) => message.id !== id));
  const mark = ({ id }, isUnconfirmed) => changeOutbox((all) => all.map((x) => (x.id === id ? { ...x, isUnconfirmed } : x)));
  let previous = Promise.resolve();
  draft.change({ problem: null, outbox: draft.get().outbox.map((message) => ({ ...message, isUnconfirmed: true })) });

  function putBack({ text, files }) {
    const now = draft.get();
    draft.change({ text: [text, now.text].filter(Boolean).join("\n\n"), files: [...files, ...now.files] });
  }

  function confirm(message) {
    remove(message);
    message.files.forEach(dropFile);
  }

  // The session takes the id of the outbox's first message, so neither a repeat nor a second message makes another.
  async function startSession(body, agent) {
    const { id } = draft.get().outbox[0];
    const create = () => request("POST", "sessions", { id, agent });
    if ((await create()).agent !== agent && agent && (await deleteIfEmpty(id))) await create();
    await request("POST", sessionPath(id, "/turns"), body).catch(async (error) => {
      if (!error.mayHaveActed) await deleteIfEmpty(id);
      throw error;
    });
    drafts.set((sessionId = id), drafts.get(null)).delete(null);
    draft.rename(name());
    if (currentView() === "new") go(sessionLink(id));
  }

  function deliver(message, agent) {
    mark(message, false);
    draft.change({ problem: null });
    previous = previous.then(async () => {
      try {
        if (!isPending(message)) return;
        const body = await promptBody(message);
        await (sessionId === null ? startSession(body, agent) : request("POST", sessionPath(sessionId, "/turns"), body));
        confirm(message);
      } catch (error) {
        if (error.mayHaveActed) return mark(message, true);
        remove(message);
        putBack(message);
        draft.change({ problem: error.message });
      }
    });
  }

  function send(agent) {
    const { text, files, outbox } = draft.get();
    const message = { id: randomId(), text, files };
    draft.change({ text: "", files: [], outbox: [...outbox, message] });
    deliver(message, agent);
  }

  function edit(message) {
    remove(message);
    putBack(message);
    if (sessionId === null && !draft.get().outbox.length) deleteIfEmpty(message.id);
  }

  return { ...draft, putBack, send, sendAgain: deliver, edit, confirm };
}

// Returns whether it was deleted. If that cannot be found out, the session is left.
async function deleteIfEmpty(id) {
  try {
    if ((await request("GET", sessionPath(id))).turns > 0) return false;
    await request("DELETE", sessionPath(id));
    return true;
  } catch {
    return false;
  }
}

// The server tells pictures from other files by their content.
async function promptBody({ id, text, files }) {
  const encoded = await Promise.all(files.map(async (file) => ({ name: file.name, base64: await base64Of(file) })));
  return { prompt: text, if_busy: "queue", request_id: id, files: encoded };
}

async function base64Of(file) {
  const [blob, reader] = [await findFile(file), new FileReader()];
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`The file ${file.name} cannot be read. Attach it again.`));
    blob ? reader.readAsDataURL(blob) : reader.onerror();
  });
}
