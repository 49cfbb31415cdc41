// The console's entry point. `lib` has what knows nothing of the page's layout, and `views` has its parts.
//
// What a user, a model or a tool wrote goes into the page as text nodes. The one exception is `lib/markdown.js`.
import { useSignIn } from "./lib/credentials.js";
import { useStream } from "./lib/stream.js";
import { useFilters, useRoute } from "./lib/route.js";
import { Icon, html, render, useEffect, useReducer } from "./lib/ui.js";
import "./lib/focus.js";
import { Inbox } from "./views/inbox.js";
import { Session } from "./views/session.js";
import { Shortcuts } from "./views/shortcuts.js";
import { Sidebar } from "./views/sidebar.js";
import { SignIn } from "./views/sign_in.js";
import { Spending } from "./views/spending.js";
import { Toasts } from "./views/toasts.js";
import { Undelivered } from "./views/undelivered.js";

function Console() {
  const route = useRoute();
  const [filters, setFilters] = useFilters();
  const { day, ...forServer } = filters; // `day` is only what the date box shows.
  const query = new URLSearchParams(forServer).toString();
  const [overview, receive] = useReducer((all, message) => ({ ...all, [message.type]: { ...message, query } }), {});
  const stream = useStream(`console/overview?${query}`, receive);
  const waiting = overview.inbox?.count;
  useEffect(() => void (document.title = waiting ? `(${waiting}) pixir-py` : "pixir-py"), [waiting]);

  const agents = overview.caller?.agents ?? [];
  let main = html`<${Inbox} inbox=${overview.inbox} counts=${overview.counts} />`;
  if (["session", "new"].includes(route.view))
    main = html`<${Session} id=${route.id ?? null} place=${route.place} agents=${agents} onDeleted=${stream.reopen} />`;
  else if (overview.caller?.pages[route.view] !== false)
    main = { spending: html`<${Spending} />`, undelivered: html`<${Undelivered} undelivered=${overview.undelivered} />` }[route.view] ?? main;
  return html`
    <div class="console" data-view=${route.view}>
      <${Sidebar}
        ...${{ overview, route, filters, setFilters, stream }}
        isStale=${overview.sessions?.query !== query}
      />
      ${main}
    </div>
    <div class="offline" role="status">
      ${stream.trouble && html`
        <p>
          <${Icon} name="wifi-off" />
          ${stream.trouble} Trying again…
        </p>
      `}
    </div>
    <${Shortcuts} />
  `;
}

function App() {
  const { isNeeded, hadToken, attempt } = useSignIn();
  return html`
    ${isNeeded ? html`<${SignIn} hadToken=${hadToken} />` : html`<${Console} key=${attempt} />`}
    <${Toasts} />
  `;
}

render(html`<${App} />`, document.body);
