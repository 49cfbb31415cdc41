// Choosing the agent of a new session, which is made only when its first message is sent.
import { html } from "../lib/ui.js";
import { Chips, Placeholder, Top } from "./controls.js";

const SHOWN_AS_BUTTONS = 6;

export function NewSession({ agents, agent, choose }) {
  const chooser =
    agents.length > SHOWN_AS_BUTTONS
      ? html`
          <select aria-label="Agent" value=${agent} onChange=${(event) => choose(event.target.value)}>
            ${agents.map((name) => html`<option value=${name}>${name}</option>`)}
          </select>
        `
      : html`<${Chips} label="Agent" options=${agents.map((name) => [name, name])} value=${agent} onChoose=${choose} />`;
  return html`
    <${Top} title="New session" />
    <${Placeholder} icon="bot" title=${agents.length > 1 ? "Choose an agent" : "Start a conversation"}>
      ${agents.length > 1 && chooser}
      <p>The session begins with your first message.</p>
    <//>
  `;
}
