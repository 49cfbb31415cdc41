// Choosing the agent of a new session, which is made only when its first message is sent.
import { html } from "../lib/ui.js";
import { BackLink, Placeholder } from "./controls.js";

const SHOWN_AS_BUTTONS = 6;

export function NewSession({ agents, agent, choose }) {
  const chooser =
    agents.length > SHOWN_AS_BUTTONS
      ? html`
          <select aria-label="Agent" value=${agent} onChange=${(event) => choose(event.target.value)}>
            ${agents.map((name) => html`<option value=${name}>${name}</option>`)}
          </select>
        `
      : html`
          <div class="chips" role="group" aria-label="Agent">
            ${agents.map(
              (name) => html`
                <button class="chip" aria-pressed=${name === agent} onClick=${() => choose(name)}>${name}</button>
              `,
            )}
          </div>
        `;
  return html`
    <header class="top">
      <${BackLink} />
      <div class="heading"><h2>New session</h2></div>
    </header>
    <${Placeholder} icon="bot" title=${agents.length > 1 ? "Choose an agent" : "Start a conversation"}>
      ${agents.length > 1 && chooser}
      <p>The session begins with your first message.</p>
    <//>
  `;
}
