// What the page knows of one session. The server folds the events, and this only applies its messages.
import { StepTree } from "./step_tree.js";
import { useStream } from "./stream.js";
import { shared, useMemo } from "./ui.js";

const BATCH_MILLISECONDS = 40;
const EMPTY = {
  ...{ session: null, entries: [], turns: {}, ratings: {}, earlier: null, said: null },
  ...{ pending: [], background: [], state: [], tree: null },
};

// Returns the state, its stream, and a function that takes an earlier page. With a null `id` the state stays empty.
export function useSession(id) {
  const { state, receive } = useMemo(emptySession, [id]);
  const stream = useStream(id !== null && `console/session?${new URLSearchParams({ id })}`, receive);
  return [state.use(), stream, (cursor, page) => state.set(apply(state.get(), { type: "earlier", cursor, ...page }))];
}

// A message is drawn at once, and those that follow it closely are drawn together.
function emptySession() {
  const state = shared(EMPTY);
  let batch = null;
  function flush(messages) {
    batch = messages.length ? [] : null;
    if (!messages.length) return;
    state.set(messages.reduce(apply, state.get()));
    setTimeout(() => flush(batch), BATCH_MILLISECONDS);
  }
  return { state, receive: (message) => (batch ? batch.push(message) : flush([message])) };
}

const byNumber = (turns) => Object.fromEntries(turns.map((turn) => [turn.number, turn]));

const withTree = (entry) => (entry.steps ? { ...entry, steps: new StepTree().put(entry.steps) } : entry);

function apply(state, { type, ...message }) {
  if (message.entries) message.entries = message.entries.map(withTree);
  switch (type) {
    case "page":
      return withLastPage(state, message);
    case "earlier":
      if (message.cursor !== state.earlier) return state;
      return {
        ...state,
        entries: [...message.entries, ...state.entries],
        turns: { ...byNumber(message.turns), ...state.turns },
        ratings: { ...message.ratings, ...state.ratings },
        earlier: message.earlier,
      };
    case "steps":
      return withSteps(state, Map.groupBy(message.steps, (step) => step.root));
    case "rated":
      return { ...state, ratings: { ...state.ratings, [message.turn]: message.rating } };
    case "changes":
      return message.changes.reduce(withChange, withTurn(state, message.turn));
    default:
      return { ...state, ...message };
  }
}

// After a reconnection, the earlier pages stay if the new one joins on to them.
function withLastPage(state, { session = state.session, entries, turns, ratings, earlier, edited }) {
  const mayJoin = earlier && !edited && session.created === state.session?.created;
  const kept = mayJoin ? state.entries.findIndex((entry) => entry.id === entries[0]?.id) : -1;
  const page = { ...state, session, entries, turns: byNumber(turns), ratings, earlier, said: null };
  if (kept < 0) return page;
  const all = [...state.entries.slice(0, kept), ...entries];
  const joined = (key) => ({ ...state[key], ...page[key] });
  return { ...page, entries: all, turns: joined("turns"), ratings: joined("ratings"), earlier: state.earlier };
}

// The tree is changed in place, and its entry is replaced so that it is drawn again.
function withSteps(state, byRoot) {
  const changed = (entry) => ({ ...entry, steps: (entry.steps ?? new StepTree()).put(byRoot.get(entry.id)) });
  return { ...state, entries: state.entries.map((entry) => (byRoot.has(entry.id) ? changed(entry) : entry)) };
}

function withTurn(state, turn) {
  if (!turn) return state;
  const spans = { ...state.turns[turn.number]?.spans, ...turn.spans };
  return { ...state, said: null, turns: { ...state.turns, [turn.number]: { ...turn, spans } } };
}

function withChange(state, { op, entry, id = entry?.id, field, text }) {
  if (op === "say") return { ...state, said: text };
  const entries = [...state.entries];
  const index = entries.findLastIndex((one) => one.id === id);
  const steps = entries[index]?.steps;
  if (op === "put") entries[index < 0 ? entries.length : index] = { ...entry, steps };
  else if (index < 0) return state;
  else if (op === "remove") entries.splice(index, 1);
  else entries[index] = { ...entries[index], [field]: op === "set" ? text : entries[index][field] + text };
  return { ...state, entries, said: op === "append" ? null : state.said };
}
