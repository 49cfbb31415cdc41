// The bearer token. It lasts as long as the tab, and tabs that are open together share it.
import { afterTyping } from "./focus.js";
import { shared } from "./ui.js";

const KEY = "pixir-token";
const otherTabs = new BroadcastChannel(`${KEY}:${location.pathname}`);
const status = shared({ isNeeded: false, hadToken: false, attempt: 0 });

export const useSignIn = status.use;
export const token = () => sessionStorage.getItem(KEY);

function keep(value) {
  if (value === token() && !status.get().isNeeded) return;
  if (value === null) sessionStorage.removeItem(KEY);
  else sessionStorage.setItem(KEY, value);
  status.set({ isNeeded: value === null, hadToken: false, attempt: status.get().attempt + 1 });
}

// With null, it signs out.
export function setToken(value) {
  keep(value);
  otherTabs.postMessage({ token: value });
}

// The server has refused this token, or the lack of one. The rest of a sentence must not go into the token's box.
export function refused(value) {
  afterTyping(() => {
    if (value !== token() || status.get().isNeeded) return;
    status.set({ ...status.get(), isNeeded: true, hadToken: value !== null });
    otherTabs.postMessage({ refused: value });
  });
}

otherTabs.onmessage = ({ data }) => {
  if ("token" in data) keep(data.token);
  else if (token() !== data.refused && token() !== null && !status.get().isNeeded) setToken(token());
};
