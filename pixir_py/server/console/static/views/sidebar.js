// The left side, which is the first screen on a phone: the way to the inbox, the filters and the sessions.
import { setToken, token } from "../lib/credentials.js";
import { number } from "../lib/format.js";
import { dropStoredFiles } from "../lib/storage.js";
import { Icon, html } from "../lib/ui.js";
import { IconButton } from "./controls.js";
import { Filters } from "./filters.js";
import { SessionList } from "./session_list.js";
import { isHelpOpen } from "./shortcuts.js";

const signOut = () => (dropStoredFiles(), setToken(null));

export function Sidebar({ overview, route, filters, setFilters, stream, isStale }) {
  const waiting = overview.inbox?.count;
  return html`
    <nav class="sidebar" aria-label="Sessions" tabindex="-1">
      <header>
        <img src="logo.svg" alt="" width="24" height="24" />
        <h1>pixir-py</h1>
        <${IconButton} id="help" icon="keyboard" label="Keyboard shortcuts" onClick=${() => isHelpOpen.set(true)} />
        ${token() && html`<${IconButton} icon="log-out" label="Sign out" onClick=${signOut} />`}
        <a class="button primary" href="#new" aria-label="New session">
          <${Icon} name="plus" />
          New
        </a>
      </header>
      <a class="inbox-link" href="#inbox" aria-current=${["inbox", "list"].includes(route.view) ? "page" : null}>
        <${Icon} name="inbox" />
        <span>Inbox</span>
        ${waiting > 0 && html`<b>${number(waiting)} waiting</b>`}
      </a>
      <${Filters} counts=${overview.counts} ...${{ filters, setFilters, isStale }} />
      <${SessionList} page=${overview.sessions} current=${route.id} ...${{ filters, setFilters, stream, isStale }} />
    </nav>
  `;
}
