// The left side, which is the first screen on a phone: the ways to the other pages, the filters and the sessions.
import { setToken, token } from "../lib/credentials.js";
import { capitalized, compact, number } from "../lib/format.js";
import { dropStoredFiles } from "../lib/storage.js";
import { Icon, html } from "../lib/ui.js";
import { IconButton } from "./controls.js";
import { Filters } from "./filters.js";
import { SessionList } from "./session_list.js";
import { isHelpOpen } from "./shortcuts.js";

const signOut = () => (dropStoredFiles(), setToken(null));

export function Sidebar({ overview, route, filters, setFilters, stream, isStale }) {
  const [waiting, owed] = [overview.inbox?.count, overview.undelivered?.count];
  const pages = overview.caller?.pages ?? {};
  const link = (view, icon, count) => html`
    <a class="page-link" data-page=${view} href="#${view}" aria-current=${view === route.view.replace("list", "inbox") ? "page" : null}>
      <${Icon} name=${icon} />
      <span>${capitalized(view)}</span>
      ${count && html`<b>${count}</b>`}
    </a>
  `;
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
      <div class="page-links">
        ${link("inbox", "inbox", waiting > 0 && `${number(waiting)} waiting`)}
        ${pages.undelivered && link("undelivered", "send", owed > 0 && compact(owed))}
        ${pages.spending && link("spending", "chart-column")}
      </div>
      <${Filters} counts=${overview.counts} ...${{ filters, setFilters, isStale }} />
      <${SessionList} page=${overview.sessions} current=${route.id} ...${{ filters, setFilters, stream, isStale }} />
    </nav>
  `;
}
