// What was spent: a chart by day, and a table by account, agent or model. Days are in UTC, as the store counts them.
import { useFetched } from "../lib/api.js";
import { capitalized, compact, cost, dotted, now, number, plural, tokens } from "../lib/format.js";
import { stored } from "../lib/storage.js";
import { html, useMemo, useState } from "../lib/ui.js";
import { Chips, IconButton, Loading, Placeholder, Problem, Top } from "./controls.js";

const COLOURS = 6; // The largest have one each, and all others share one more.
const ROWS = 50;
const choices = stored("spending", { days: 30, by: "account" });

const dayAgo = (days) => new Date((now() - days * 86_400) * 1000).toISOString().slice(0, 10);
const shortDay = (day) => new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });

export function Spending() {
  const { days, by } = choices.use();
  const query = new URLSearchParams({ by: `day,${by}`, since: dayAgo(days - 1) });
  const { value: rows, problem, reload } = useFetched(`spending?${query}`);
  return html`
    <main class="pane">
      <${Top} title="Spending" about="By day in UTC, deleted sessions included">
        <${IconButton} icon="rotate-cw" label="Refresh" onClick=${reload} />
      <//>
      <div class="scroller" tabindex="-1">
        <div class="column spending">
          <header>
            <${Chips}
              label="Group by"
              options=${["account", "agent", "model"].map((name) => [name, capitalized(name)])}
              value=${by}
              onChoose=${(by) => choices.change({ by })}
            />
            <${Chips}
              label="Period"
              options=${[7, 30, 90].map((count) => [count, `${count} days`])}
              value=${days}
              onChoose=${(days) => choices.change({ days })}
            />
          </header>
          <${Problem} text=${problem} />
          ${!rows && !problem && html`<${Loading} what="Loading the spending" />`}
          ${rows?.length === 0 && html`<${Placeholder} icon="chart-column" title="Nothing was spent in these days" />`}
          ${rows?.length > 0 && html`<${Report} ...${{ rows, days, by }} />`}
        </div>
      </div>
    </main>
  `;
}

// The sum of rows. Its cost is null if none has one, and `isPartial` if only some have.
function sum(rows) {
  const add = (read) => rows.reduce((total, row) => total + read(row), 0);
  const priced = rows.some((row) => row.usage.cost !== null);
  return {
    requests: add((row) => row.requests),
    input_tokens: add((row) => row.usage.input_tokens),
    output_tokens: add((row) => row.usage.output_tokens),
    cost: priced ? add((row) => row.usage.cost) : null,
    estimated: rows.some((row) => row.usage.estimated),
    isPartial: priced && rows.some((row) => row.usage.cost === null),
  };
}

function Report({ rows, days, by }) {
  const [day, setDay] = useState(null);
  const [count, setCount] = useState(ROWS);
  const isPriced = rows.some((row) => row.usage.cost > 0);
  const size = (usage) => (isPriced ? (usage.cost ?? 0) : usage.input_tokens + usage.output_tokens);
  const ranked = (some) =>
    Array.from(Map.groupBy(some, (row) => row[by]), ([name, own]) => [name, sum(own)]).sort((a, b) => size(b[1]) - size(a[1]));
  const [byDay, largest] = useMemo(
    () => [Map.groupBy(rows, (row) => row.day), ranked(rows).slice(0, COLOURS).map(([name]) => name)],
    [rows],
  );
  const colourOf = (name) => (largest.includes(name) ? largest.indexOf(name) : COLOURS);
  const chosen = day ? (byDay.get(day) ?? []) : rows;
  const [total, groups] = [sum(chosen), ranked(chosen)];

  const bars = Array.from({ length: days }, (_, i) => dayAgo(days - 1 - i)).map((day) => {
    const own = byDay.get(day) ?? [];
    const parts = Array.from(Map.groupBy(own, (row) => colourOf(row[by])), ([colour, some]) => [colour, size(sum(some))]);
    return { day, total: sum(own), parts: parts.sort() };
  });
  const top = roundedUp(Math.max(...bars.map((bar) => size(bar.total))));
  const tick = (share) => html`<span>${isPriced ? `$${+(top * share).toPrecision(3)}` : compact(top * share)}</span>`;

  return html`
    <div class="total" role="status">
      <b>${cost(total) || tokens(total) || "Nothing"}</b>
      <span>${dotted(day ? shortDay(day) : `${days} days`, plural(total.requests, "request"), cost(total) && tokens(total))}</span>
      ${day && html`<button class="link" onClick=${() => setDay(null)}>Show all days</button>`}
    </div>
    <div class="chart" role="group" aria-label="${isPriced ? "Cost" : "Tokens"} by day">
      <div class="ticks" aria-hidden="true">${[1, 0.5, 0].map(tick)}</div>
      <div class="bars">
        ${bars.map((bar) => {
          const label = `${shortDay(bar.day)}: ${cost(bar.total) || tokens(bar.total) || "nothing"}`;
          const choose = () => setDay(day === bar.day ? null : bar.day);
          return html`
            <button title=${label} aria-label=${label} aria-pressed=${day === bar.day} onClick=${choose}>
              ${bar.parts.map(([colour, part]) => html`<i data-colour=${colour} style=${{ height: `${(100 * part) / top}%` }} />`)}
            </button>
          `;
        })}
      </div>
      <div class="days" aria-hidden="true">
        ${[bars[0], bars[days >> 1], bars.at(-1)].map((bar) => html`<span>${shortDay(bar.day)}</span>`)}
      </div>
    </div>
    <table aria-label="Spending by ${by}">
      <thead>
        <tr>${[capitalized(by), "Requests", "Tokens", "Cost"].map((name) => html`<th scope="col">${name}</th>`)}</tr>
      </thead>
      <tbody>
        ${groups.slice(0, count).map(
          ([name, usage]) => html`
            <tr>
              <th scope="row"><i data-colour=${colourOf(name)} />${name || html`<span class="hint">No ${by}</span>`}</th>
              <td>${number(usage.requests)}</td>
              <td>${number(usage.input_tokens + usage.output_tokens)}</td>
              <td>${cost(usage) || "No price"}</td>
            </tr>
          `,
        )}
      </tbody>
    </table>
    ${groups.length > count && html`
      <button class="link" onClick=${() => setCount(count * 10)}>Show more (${number(groups.length - count)})</button>
    `}
    ${total.isPartial && html`<p class="hint">Some requests went to a model with no price, so the cost leaves them out.</p>`}
  `;
}

// The top of an axis, whose half is a round number too.
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}
