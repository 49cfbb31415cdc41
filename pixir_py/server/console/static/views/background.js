// The children that are at work in the background, with the cards of their waits. It stands at the conversation's end.
import { request, sessionPath } from "../lib/api.js";
import { titleOf } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Action, Status } from "./controls.js";
import { tell } from "./toasts.js";
import { WaitCards } from "./wait.js";

export function Background({ sessions, sessionId }) {
  async function stop({ id }) {
    const { interrupted } = await request("POST", sessionPath(id, "/interrupt"), {});
    tell(interrupted ? "The child was stopped." : "That child had ended already.");
  }
  const row = (child) => html`
    <li key=${child.id} data-steady>
      <a href=${sessionLink(child.id)}>
        <span class="tag">${child.agent}</span>
        <span class="clip">${titleOf(child)}</span>
        <${Status} status=${child.status} />
      </a>
      <${Action} class="link" aria-label="Stop ${titleOf(child)}" onPress=${() => stop(child)}>Stop<//>
    </li>
  `;
  return html`
    ${sessions.length > 0 && html`
      <section class="background" aria-label="In the background">
        <h4>In the background</h4>
        <ul class="children">${sessions.map(row)}</ul>
      </section>
    `}
    <${WaitCards} key="cards" waits=${sessions.flatMap((child) => child.waits)} sessionId=${sessionId} />
  `;
}
