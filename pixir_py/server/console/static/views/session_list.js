// One page of sessions, and the ways to the others.
import { arrowKeys } from "../lib/focus.js";
import { capitalized, cost, dotted, plural, titleOf, tokens } from "../lib/format.js";
import { sessionLink } from "../lib/route.js";
import { useSteadyRows } from "../lib/steady.js";
import { stored } from "../lib/storage.js";
import { Icon, html, useLayoutEffect, useRef } from "../lib/ui.js";
import { IconButton, Loading, Placeholder, Time } from "./controls.js";
import { RATINGS } from "./rating.js";

export function SessionList({ page, current, filters, setFilters, stream, isStale }) {
  const isFiltered = Object.keys(filters).length > 0;
  const clear = html`
    <button onClick=${() => (setFilters({}), stream.reopen())}>
      ${isFiltered ? "Clear the filters" : "Try again"}
    </button>
  `;
  let content = page && html`<${Rows} key=${page.query} sessions=${page.rows} current=${current} />`;
  if (stream.failure) {
    content = html`
      <${Placeholder} icon="triangle-alert" title="The sessions cannot be listed">
        <p>${stream.failure.message}</p>
        ${clear}
      <//>
    `;
  } else if (!page || (isStale && (filters.search || !page.rows.length))) {
    content = html`<${Loading} what=${filters.search ? "Searching" : "Loading sessions"} />`;
  } else if (!page.rows.length && isFiltered) {
    content = html`
      <${Placeholder} icon="search" title="No session matches">
        <p>A search looks for each word in titles and messages, or for an id.</p>
        ${clear}
      <//>
    `;
  } else if (!page.rows.length) {
    content = html`
      <${Placeholder} icon="messages-square" title="No sessions yet">
        <p>They appear here as soon as anything starts one.</p>
      <//>
    `;
  }
  return html`
    <div class="sessions" tabindex="-1" aria-busy=${isStale && !stream.failure}>${content}</div>
    <${Pager} next=${isStale ? null : page?.next} ...${{ filters, setFilters }} />
  `;
}

function Rows({ sessions, current }) {
  const [rows, handlers] = useSteadyRows(sessions, (session) => session.id);
  const tabStop = (sessions.find((session) => session.id === current) ?? sessions[0])?.id;
  return html`
    <ul class="scroller" aria-label="Session list" onKeyDown=${arrowKeys(".session-row")} ...${handlers}>
      ${rows.map(
        ({ key, item: session, isGone }) => html`
          <li key=${key} class=${isGone ? "gone" : ""}>
            <a
              class="session-row"
              href=${sessionLink(key, session.excerpt)}
              tabindex=${key === tabStop ? 0 : -1}
              aria-current=${key === current ? "page" : null}
            >
              <span class="title clip">${titleOf(session)}</span>
              <${Time} time=${session.updated} />
              <span class="about">
                <span class="status" data-status=${session.status}>${capitalized(session.status)}</span>
                <span class="clip">${session.agent}</span>
                ${session.is_fork && html`<span class="tag">Fork</span>`}
                ${session.is_child && html`<span title="A child"><${Icon} name="corner-down-right" /></span>`}
                ${session.ratings.map((rating) => html`<span title=${RATINGS[rating]}><${Icon} name="thumbs-${rating}" /></span>`)}
                ${session.timer_count > 0 && html`
                  <span title=${plural(session.timer_count, "timer")}><${Icon} name="clock" /></span>
                `}
              </span>
              <span class="spent" title=${dotted(tokens(session.usage), cost(session.usage))}>
                ${cost(session.usage) || tokens(session.usage)}
              </span>
              ${session.excerpt && html`<${Excerpt} ...${session.excerpt} />`}
            </a>
          </li>
        `,
      )}
    </ul>
  `;
}

function Excerpt({ before, match, after }) {
  return html`<span class="excerpt clip">${before}<mark>${match}</mark>${after}</span>`;
}

// For each place that "Older" led to, the place that it came from. The server can only list towards the past.
const cameFrom = stored("pages", {});

function Pager({ next, filters, setFilters }) {
  const { before, tie, day, ...others } = filters;
  const show = (place) => setFilters({ ...others, ...place });
  const newer = cameFrom.get()[`${before}:${tie}`];
  // The box is set only when the day changes. Each drawing would otherwise wipe a date that is half typed.
  const dateBox = useRef();
  const isShown = Boolean(before || next) || document.activeElement === dateBox.current;
  useLayoutEffect(() => {
    if (dateBox.current && dateBox.current.value !== (day ?? "")) dateBox.current.value = day ?? "";
  }, [day, isShown]);
  function older() {
    cameFrom.change({ [`${next.before}:${next.tie}`]: { before, tie, day } });
    show({ ...next, day });
  }
  function jump({ target: { value } }) {
    const end = new Date(`${value}T24:00`) / 1000;
    if (end > 0 || !value) show({ before: end, day: value });
  }
  return (
    isShown &&
    html`
      <footer class="pager">
        <${IconButton} icon="chevrons-left" label="Newest" aria-disabled=${!before} onClick=${() => show({})} />
        <${IconButton} icon="chevron-left" label="Newer" aria-disabled=${!newer} onClick=${() => newer && show(newer)} />
        <label>
          Up to
          <input ref=${dateBox} type="date" max="9999-12-31" aria-label="Last active up to" onChange=${jump} />
        </label>
        <${IconButton} icon="chevron-right" label="Older" aria-disabled=${!next} onClick=${() => next && older()} />
      </footer>
    `
  );
}
