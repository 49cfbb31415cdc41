// The HTTP API. Events come through fetch, since EventSource cannot send a token.

export class Refusal extends Error {}

export function setToken(token) {
  sessionStorage.setItem("pixir-token", token);
}

function headers(more = {}) {
  const token = sessionStorage.getItem("pixir-token");
  return token ? { authorization: `Bearer ${token}`, ...more } : more;
}

export function sessionPath(id, rest = "") {
  return `sessions/-${rest}?id=${encodeURIComponent(id.toWellFormed())}`;
}

async function checked(response) {
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: { message: `The server answered ${response.status}.` } }));
  throw Object.assign(new Refusal(error.message), { status: response.status });
}

export async function request(path, body) {
  const post = body && { method: "POST", body: JSON.stringify(body) };
  return (await checked(await fetch(path, { headers: headers({ "content-type": "application/json" }), ...post }))).json();
}

// Follows a session until `signal` aborts, reconnecting where it left off.
export async function follow(id, after, signal, onEvent) {
  let last = String(after);
  while (!signal.aborted) {
    try {
      const response = await fetch(sessionPath(id, "/events"), { headers: headers({ "last-event-id": last }), signal });
      const reader = (await checked(response)).body.pipeThrough(new TextDecoderStream()).getReader();
      for (let held = "", read; !(read = await reader.read()).done; ) {
        const frames = (held + read.value).split("\n\n");
        held = frames.pop();
        for (const frame of frames) {
          const found = /^id: (.*)\ndata: (.*)$/.exec(frame);
          if (found && !signal.aborted) {
            last = found[1];
            onEvent(JSON.parse(found[2]));
          }
        }
      }
    } catch (error) {
      if (error instanceof Refusal && error.status < 500) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
