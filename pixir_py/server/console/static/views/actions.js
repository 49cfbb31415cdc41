// A session's menu: rename, change agent, fork, export and delete.
import { download, request, sessionPath } from "../lib/api.js";
import { arrowKeys, isTextBox } from "../lib/focus.js";
import { titleOf } from "../lib/format.js";
import { go, sessionLink } from "../lib/route.js";
import { Icon, html, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { Form, IconButton, useAction } from "./controls.js";
import { report, tell } from "./toasts.js";

const EXPORTS = [
  ["markdown", "md", "Export as Markdown"],
  ["openai", "json", "Export messages as JSON"],
  ["jsonl", "jsonl", "Export the whole log"],
];

// The fork opens only if the person has neither gone elsewhere nor begun to write while it was made.
export async function fork(id, at = null) {
  const view = location.hash;
  const link = sessionLink((await request("POST", sessionPath(id, "/fork"), { at })).id);
  if (location.hash === view && !isTextBox(document.activeElement)) go(link);
  else tell("The fork is ready.", { link });
}

export function Actions({ session, agents, draft, onDeleted }) {
  const [shown, show] = useState(null);
  const { run } = useAction();
  const { id } = session;
  const change = (form) => request("PATCH", sessionPath(id), Object.fromEntries(form));
  async function remove() {
    const view = location.hash;
    await request("DELETE", sessionPath(id));
    draft.clear();
    if (location.hash === view) go("");
    onDeleted();
    tell("The session was deleted.");
  }
  const exports = EXPORTS.map(([format, extension, label]) => ({
    icon: "download",
    label,
    work: () => download(`console/export?${new URLSearchParams({ id, format })}`, `${id}.${extension}`),
  }));
  const items = session.is_child
    ? exports
    : [
        { icon: "pencil", label: "Rename", dialog: "rename" },
        agents.some((agent) => agent !== session.agent) && {
          icon: "arrow-right-left",
          label: "Change agent",
          dialog: "agent",
        },
        { icon: "git-fork", label: "Fork", work: () => fork(id) },
        ...exports,
        { icon: "trash-2", label: "Delete", dialog: "delete" },
      ].filter(Boolean);
  const choose = ({ dialog = null, work }) => (show(dialog), work && run(() => work().catch(report)));
  const onClose = () => show(null);

  return html`
    <div class="menu-anchor">
      <${IconButton}
        id="actions"
        icon="ellipsis"
        label="Actions"
        aria-haspopup="menu"
        aria-expanded=${shown === "menu"}
        onClick=${() => show(shown ? null : "menu")}
      />
      ${shown === "menu" && html`<${Menu} items=${items} onChoose=${choose} onClose=${onClose} />`}
      ${shown === "rename" && html`
        <${Form} title="Rename the session" button="Rename" onSubmit=${change} onClose=${onClose}>
          <input
            name="title"
            aria-label="Title"
            maxlength="512"
            autocomplete="off"
            defaultValue=${session.title}
            onFocus=${(event) => event.target.select()}
          />
          <p>With no title, it is called after its first prompt.</p>
        <//>
      `}
      ${shown === "agent" && html`
        <${Form} title="Change the agent" button="Hand over" onSubmit=${change} onClose=${onClose}>
          <select name="agent" aria-label="Agent">
            ${agents.map((name) => name !== session.agent && html`<option value=${name}>${name}</option>`)}
          </select>
          <p>It takes over from ${session.agent} at the next request, with the whole history.</p>
        <//>
      `}
      ${shown === "delete" && html`
        <${Form}
          title="Delete this session?"
          button="Delete for good"
          tone="destructive"
          onSubmit=${remove}
          onClose=${onClose}
        >
          <p><b>${titleOf(session)}</b></p>
          <p>It will be stopped and erased, with its children and timers. This cannot be undone.</p>
        <//>
      `}
    </div>
  `;
}

function Menu({ items, onChoose, onClose }) {
  const menu = useRef();
  useLayoutEffect(() => {
    const outside = (event) => menu.current.parentElement.contains(event.target) || onClose();
    const listening = new AbortController();
    for (const type of ["pointerdown", "focusin"])
      document.addEventListener(type, outside, { signal: listening.signal });
    menu.current.firstElementChild.focus();
    return () => listening.abort();
  }, []);
  const leave = (then) => (menu.current.previousElementSibling.focus(), then());
  const onKeyDown = (event) => (event.key === "Escape" ? leave(onClose) : arrowKeys("[role=menuitem]")(event));
  return html`
    <div ref=${menu} class="menu" role="menu" onKeyDown=${onKeyDown}>
      ${items.map(
        (item) => html`
          <button
            role="menuitem"
            tabindex="-1"
            class="plain ${item.dialog === "delete" ? "danger" : ""}"
            onClick=${() => leave(() => onChoose(item))}
          >
            <${Icon} name=${item.icon} />
            ${item.label}
          </button>
        `,
      )}
    </div>
  `;
}
