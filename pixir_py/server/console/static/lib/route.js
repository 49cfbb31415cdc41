// The address holds what is shown: the view in its fragment, and the list's filters in its query.
import { setToken } from "./credentials.js";
import { shared } from "./ui.js";

const FILTERS = ["status", "agent", "search", "rating", "before", "tie", "day"];

// With an excerpt from the list, the session opens at that place.
export function sessionLink(id, excerpt) {
  const place = excerpt && { find: excerpt.match, seq: excerpt.seq, turn: excerpt.turn ?? "" };
  return `#${new URLSearchParams({ session: id, ...place })}`;
}

export function go(link) {
  location.hash = link;
  route.set(readRoute());
}

function readRoute() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (fragment.has("token")) {
    setToken(fragment.get("token"));
    fragment.delete("token");
    history.replaceState(null, "", location.pathname + location.search + (fragment.size ? `#${fragment}` : ""));
  }
  const { session, find = "", seq, turn } = Object.fromEntries(fragment);
  const place = seq ? { find, seq: Number(seq), turn: Number(turn) || null } : null;
  if (session !== undefined) return { view: "session", id: session, place };
  return { view: ["inbox", "new", "undelivered", "spending"].find((view) => fragment.has(view)) ?? "list" };
}

const onlyFilters = (pairs) => Object.fromEntries([...pairs].filter(([key, value]) => value && FILTERS.includes(key)));
const route = shared(readRoute());
const filters = shared(onlyFilters(new URLSearchParams(location.search)));

function setFilters(values) {
  filters.set(onlyFilters(Object.entries(values)));
  const query = new URLSearchParams(filters.get());
  history.replaceState(null, "", location.pathname + (query.size ? `?${query}` : "") + location.hash);
}

addEventListener("popstate", () => {
  route.set(readRoute());
  setFilters(filters.get()); // Going back changes the view, and leaves the filters.
});

export const currentView = () => route.get().view;
export const useRoute = route.use;
export const useFilters = () => [filters.use(), setFilters];
