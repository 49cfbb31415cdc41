// Requests to the HTTP API.
import { refused, token } from "./credentials.js";
import { useEffect, useState } from "./ui.js";

const TIMEOUT_MILLISECONDS = 60_000;

// `status` is 0 if no answer came. Then, or if a proxy or the store gave up, the server may still have acted.
export class Failure extends Error {
  constructor(message, status = 0, code = null) {
    super(message);
    this.code = code;
    this.status = status;
    this.mayHaveActed = status === 0 || status > 500;
  }
}

// The values go in the query, since a path cannot carry every text.
export function sessionPath(id, rest = "", more = {}) {
  return `sessions/-${rest}?${new URLSearchParams({ id, ...more })}`;
}

export const attachmentPath = (sessionId, id) => sessionPath(sessionId, `/attachments/${encodeURIComponent(id)}`);

export async function fetchChecked(
  path,
  { bearer = token(), signal = AbortSignal.timeout(TIMEOUT_MILLISECONDS), ...options } = {},
) {
  const headers = { "content-type": "application/json", ...(bearer && { authorization: `Bearer ${bearer}` }) };
  const response = await fetch(path, { headers, signal, ...options }).catch(unanswered);
  if (response.ok) return response;
  if (response.status === 401) refused(bearer);
  const body = await response.json().catch(() => null);
  const { message = `The server answered with status ${response.status}.`, code } = body?.error ?? {};
  throw new Failure(message, response.status, code);
}

function unanswered() {
  throw new Failure("The server did not answer.");
}

// A `body` that is a string is JSON already.
export async function request(method, path, body) {
  const response = await fetchChecked(path, { method, body: typeof body === "object" ? JSON.stringify(body) : body });
  return response.status === 204 ? null : response.json().catch(unanswered);
}

// The `value` at this path, or the `problem` with getting it. Neither is ever another path's.
export function useFetched(path, get = (path) => request("GET", path)) {
  const [got, setGot] = useState({});
  const [attempt, reload] = useState();
  useEffect(() => {
    let isWanted = true;
    const keep = (outcome) => isWanted && setGot({ path, ...outcome });
    get(path).then((value) => keep({ value }), (error) => keep({ problem: error.message }));
    return () => (isWanted = false);
  }, [path, attempt]);
  return { ...(got.path === path && got), reload: () => reload({}) };
}

export async function fetchBlob(path) {
  return (await fetchChecked(path)).blob().catch(unanswered);
}

// A plain link could not send the token.
export const download = async (path, name) => save(await fetchBlob(path), name);

export function save(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(URL.revokeObjectURL, TIMEOUT_MILLISECONDS, href);
}
