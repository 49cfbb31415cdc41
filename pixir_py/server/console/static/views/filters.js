// Search, and the filters by agent, status and rating.
import { focusNext } from "../lib/focus.js";
import { capitalized, number } from "../lib/format.js";
import { Icon, html, useEffect, useRef, useState } from "../lib/ui.js";
import { RATINGS } from "./rating.js";

const STATUSES = ["running", "waiting", "error", "orphaned", "hibernated", "finished", "new"];
const TYPING_MILLISECONDS = 250;

export function Filters({ counts, filters, setFilters, isStale }) {
  const narrow = (values) => setFilters({ ...filters, before: null, tie: null, day: null, ...values });
  const rows = counts?.rows ?? [];
  const count = ({ agent, status }) =>
    rows.reduce(
      (sum, x) => sum + ((agent ?? x.agent) === x.agent && (status ?? x.status) === x.status ? x.count : 0),
      0,
    );
  const label = (values) => (counts ? number(count({ ...filters, ...values })) + (counts.at_least ? "+" : "") : "");
  const agents = [...new Set([...rows.map((row) => row.agent), filters.agent].filter(Boolean))];
  // A status stays once it has been seen, so that the list below does not jump with each turn.
  const seen = useRef(new Set(["running", "waiting", "error", "finished"])).current;
  for (const { status } of [...rows, filters]) seen.add(status);
  const statuses = STATUSES.filter((status) => seen.has(status));
  const chip = (status) => html`
    <button
      key=${status ?? "all"}
      class="chip"
      aria-pressed=${status === filters.status}
      onClick=${() => narrow({ status })}
    >
      <span class=${status && "status"} data-status=${status}>${capitalized(status ?? "all")}</span>
      ${" "}
      <b>${label({ status })}</b>
    </button>
  `;
  const thumb = ([rating, name]) => html`
    <button
      key=${rating}
      class="chip"
      aria-label=${name}
      title=${name}
      aria-pressed=${rating === filters.rating}
      onClick=${() => narrow({ rating: rating === filters.rating ? null : rating })}
    >
      <${Icon} name="thumbs-${rating}" />
    </button>
  `;

  return html`
    <div class="filters">
      <div class="row">
        <${Search} filters=${filters} isStale=${isStale} onSearch=${(search) => narrow({ search })} />
        <select
          aria-label="Filter by agent"
          value=${filters.agent ?? ""}
          onChange=${(event) => narrow({ agent: event.target.value })}
        >
          <option value="">All agents</option>
          ${agents.map((agent) => html`<option key=${agent} value=${agent}>${agent} (${label({ agent })})</option>`)}
        </select>
      </div>
      <div class="chips" role="group" aria-label="Filter by status and rating">
        ${[undefined, ...statuses].map(chip)}
        <span class="chips">${Object.entries(RATINGS).map(thumb)}</span>
      </div>
    </div>
  `;
}

function Search({ filters, isStale, onSearch }) {
  const [typed, setTyped] = useState(null);
  const [wantsRow, setWantsRow] = useState(false);
  const search = () => typed !== null && (onSearch(typed), setTyped(null));
  useEffect(() => {
    const timer = typed !== null && setTimeout(search, TYPING_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [typed, filters]);
  // Enter goes to the first result of what was typed, when that has come.
  useEffect(() => {
    if (!wantsRow || isStale) return;
    setWantsRow(false);
    if (document.activeElement.id === "search") focusNext(".session-row");
  }, [wantsRow, isStale]);
  const onKeyDown = (event) => {
    if (!["ArrowDown", "Enter"].includes(event.key) || event.isComposing) return;
    event.preventDefault();
    search();
    setWantsRow(true);
  };
  return html`
    <label class="search">
      <${Icon} name="search" />
      <input
        id="search"
        type="search"
        aria-label="Search sessions"
        placeholder="Search text or id"
        maxlength="512"
        autocomplete="off"
        value=${typed ?? filters.search ?? ""}
        onInput=${(event) => (setTyped(event.target.value), setWantsRow(false))}
        onKeyDown=${onKeyDown}
      />
    </label>
  `;
}
