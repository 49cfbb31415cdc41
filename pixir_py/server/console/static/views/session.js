// One session, or a new one: its heading, conversation, message box and details.
import { draftOf } from "../lib/drafts.js";
import { cost, dotted, titleOf, tokens } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { useSession } from "../lib/session_state.js";
import { Fragment, Icon, html, shared, useEffect, useState } from "../lib/ui.js";
import { Actions } from "./actions.js";
import { Composer } from "./composer.js";
import { IconButton, Loading, Placeholder, Status, Top } from "./controls.js";
import { Conversation } from "./conversation.js";
import { Details } from "./details.js";
import { NewSession } from "./new_session.js";
import { TurnBar, isOpen } from "./turn_bar.js";

const hasRoom = matchMedia("(min-width: 1240px)");
const showsDetails = shared(hasRoom.matches);
hasRoom.onchange = () => showsDetails.set(hasRoom.matches);
addEventListener("hashchange", () => hasRoom.matches || showsDetails.set(false));

// `id` is null for a new session. The message box stays in place whatever is shown above it.
export function Session({ id, place, agents, onDeleted }) {
  const [state, stream, addEarlier] = useSession(id);
  const [chosen, choose] = useState(null);
  const session = stream.failure ? null : state.session;
  const agent = id === null ? (chosen ?? agents[0]) : null;
  const draft = draftOf(id);
  const isDetailed = showsDetails.use();
  useConfirmations(draft, state);

  let content = html`<${Unavailable} id=${id} stream=${stream} />`;
  if (id === null) content = html`<${NewSession} ...${{ agents, agent, choose }} />`;
  else if (session) {
    content = html`
      <${Heading} key="heading ${id}" ...${{ session, agents, draft, isDetailed, onDeleted }} />
      <${Conversation} key="conversation ${id}" ...${{ state, place, draft, addEarlier }} />
    `;
  }
  const placeholder = session && isOpen(session) ? "Queue a message" : `Message ${session?.agent ?? agent ?? "the agent"}`;
  return html`
    <main class="pane ${id === null ? "new-session" : ""}" tabindex="-1">
      <${Fragment}>${content}<//>
      <footer key="bottom" class="column bottom">
        ${session && html`<${TurnBar} key="bar ${id}" state=${state} trouble=${stream.trouble} />`}
        ${
          session?.is_child
            ? html`<${ChildNote} parent=${session.spawned_by} />`
            : html`<${Composer} key="composer" ...${{ draft, agent, placeholder }} />`
        }
      </footer>
    </main>
    ${session && isDetailed && html`<${Details} key=${id} state=${state} onClose=${() => showsDetails.set(false)} />`}
  `;
}

// A message that the conversation shows has arrived, even if the answer to its request was lost.
function useConfirmations(draft, { entries, pending }) {
  const { outbox } = draft.use();
  useEffect(() => {
    const hasArrived = ({ id }) => [pending, entries].some((all) => all.some((one) => one.request_id === id));
    outbox.filter((message) => message.isUnconfirmed && hasArrived(message)).forEach(draft.confirm);
  }, [outbox, entries, pending]);
}

function Heading({ session, agents, draft, isDetailed, onDeleted }) {
  const about = html`
    <${Status} status=${session.status} />
    ${session.is_fork && html`<span class="tag">Fork</span>`}
    <span class="clip">${dotted(session.agent, tokens(session.usage), cost(session.usage))}</span>
  `;
  return html`
    <${Top} title=${titleOf(session)} about=${about}>
      <${Actions} ...${{ session, agents, draft, onDeleted }} />
      <${IconButton}
        id="show-details"
        icon="panel-right"
        label="Details"
        aria-pressed=${isDetailed}
        onClick=${() => showsDetails.set(!isDetailed)}
      />
    <//>
  `;
}

function ChildNote({ parent }) {
  return html`
    <p class="child-note">
      <${Icon} name="corner-down-right" />
      <span>This child takes no messages. It works for</span>
      ${parent && html`<a class="clip" href=${sessionLink(parent.id)}>${titleOf(parent)}</a>`}
    </p>
  `;
}

function Unavailable({ id, stream: { failure, trouble, reopen } }) {
  let content = html`<${Loading} what=${trouble ? `${trouble} Trying again` : "Loading the session"} />`;
  if (failure?.status === 404) {
    content = html`
      <${Placeholder} icon="search" title="There is no such session">
        <p>It may have been deleted, or it may belong to someone else.</p>
      <//>
    `;
  } else if (failure) {
    content = html`
      <${Placeholder} icon="triangle-alert" title="The session cannot be shown">
        <p>${failure.message}</p>
        <button onClick=${reopen}>Try again</button>
      <//>
    `;
  }
  return html`
    <${Top} title=${failure && id} />
    <div class="unavailable">${content}</div>
  `;
}
