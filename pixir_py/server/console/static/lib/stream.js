// Following what the server pushes. Each connection starts by sending the present, so nothing needs a cursor.
import { Failure, fetchChecked } from "./api.js";
import { token } from "./credentials.js";
import { setServerTime } from "./format.js";
import { useLayoutEffect, useRef, useState } from "./ui.js";

const SILENCE_MILLISECONDS = 35_000;
const SOCKET_MILLISECONDS = 5_000;
const RETRY_MILLISECONDS = [300, 1000, 2000, 3000];

// `trouble` says why it is trying again, and `failure` why it has given up. With no `path` it does nothing.
export function useStream(path, onMessage) {
  const [status, setStatus] = useState({});
  const [opening, reopen] = useState();
  const receiver = useRef();
  receiver.current = onMessage;
  useLayoutEffect(() => {
    const stop = new AbortController();
    setStatus(({ trouble }) => ({ trouble }));
    if (path) follow(path, stop.signal, (message) => receiver.current(message), setStatus);
    return () => stop.abort();
  }, [path, opening]);
  return { ...status, reopen: () => reopen({}) };
}

async function follow(path, stopped, onMessage, onStatus) {
  for (let failures = 0; !stopped.aborted; failures++) {
    const attempt = new AbortController();
    const end = () => attempt.abort();
    let [failure, isHeard] = [null, false];
    let silence = setTimeout(end, SILENCE_MILLISECONDS);
    const receive = (text) => {
      const message = JSON.parse(text);
      clearTimeout(silence);
      silence = setTimeout(end, SILENCE_MILLISECONDS);
      if (message.type === "beat") return setServerTime(message.time);
      if (message.type === "error") return (failure = new Failure(message.error.message, message.status));
      if (stopped.aborted) return;
      if (!isHeard) onStatus({}); // The trouble may be that of the path before this one.
      [failures, isHeard] = [0, true];
      onMessage(message);
    };
    stopped.addEventListener("abort", end, { signal: attempt.signal });
    try {
      // A browser does not say why a WebSocket failed. The second way finds that out, or works in its place.
      if (!(await overSocket(path, attempt.signal, receive))) await overFetch(path, attempt.signal, receive);
    } catch (error) {
      if (error instanceof Failure) failure = error;
    }
    clearTimeout(silence);
    end();
    if (stopped.aborted) return;
    // After a 401 the page stays as it is, until `credentials.js` asks for the token.
    if (failure?.status && failure.status <= 500 && failure.status !== 401) return onStatus({ failure });
    if (failures || failure) onStatus({ trouble: failure?.message ?? "The connection was lost." });
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS[failures] ?? RETRY_MILLISECONDS.at(-1)));
  }
}

// Resolves when the socket closes, to whether it ever opened.
function overSocket(path, signal, receive) {
  const asProtocol = (text) => encodeURIComponent(text).replaceAll("(", "%28").replaceAll(")", "%29");
  const url = new URL(path, location.href).href.replace(/^http/, "ws");
  const socket = new WebSocket(url, token() ? ["pixir", `bearer.${asProtocol(token())}`] : ["pixir"]);
  let hasOpened = false;
  return new Promise((resolve) => {
    const close = () => (socket.close(), resolve(hasOpened));
    setTimeout(() => hasOpened || close(), SOCKET_MILLISECONDS);
    signal.addEventListener("abort", close);
    socket.onopen = () => (hasOpened = true);
    socket.onmessage = (event) => receive(event.data);
    socket.onclose = close;
  });
}

// This holds one of the six connections that all of a site's tabs share, so a hidden tab lets go of it.
async function overFetch(path, signal, receive) {
  const reader = (await fetchChecked(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  const letGo = () => document.hidden && reader.cancel();
  document.addEventListener("visibilitychange", letGo, { signal });
  letGo();
  for (let held = "", read; !(read = await reader.read()).done;) {
    const lines = read.value.split("\n");
    lines[0] = held + lines[0];
    held = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) receive(line.slice(6));
  }
  if (document.hidden)
    await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
}
