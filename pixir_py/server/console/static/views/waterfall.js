// The line under each turn, with its rating. It unfolds into a waterfall of its requests, reviews and tools.
import { cost, date, dotted, duration, now, number, tokens } from "../lib/format.js";
import { Icon, html, useState, useTicks } from "../lib/ui.js";
import { fork } from "./actions.js";
import { Action } from "./controls.js";
import { Rating, Thumbs } from "./rating.js";
import { RequestLink } from "./request.js";

export function TurnFooter({ turn, rated, sessionId, isRoot, maySeeRequests }) {
  const about = { sessionId, rated, turn: turn.number };
  return html`
    <div class="turn-footer">
      <${Turn} ...${{ turn, sessionId, maySeeRequests, mayFork: isRoot }} />
      ${turn.end !== null && isRoot && html`<${Thumbs} ...${about} />`}
      ${rated && html`<${Rating} ...${about} />`}
    </div>
  `;
}

function Turn({ turn, sessionId, mayFork, maySeeRequests }) {
  const [isOpen, setOpen] = useState(false);
  const ended = turn.end !== null;
  useTicks(isOpen && !ended ? 250 : null);
  const summary = dotted(
    `Turn ${turn.number}`,
    turn.status !== "done" && turn.status,
    turn.error_code,
    ended && duration(turn.end - turn.start),
    tokens(turn.usage),
    cost(turn.usage),
  );
  return html`
    <details class="turn" onToggle=${(event) => setOpen(event.target.open)}>
      <summary>
        <${Icon} name="chevron-right" />
        <span class="clip">${summary}</span>
      </summary>
      ${isOpen && html`
        <div class="waterfall">
          <${Waterfall} ...${{ turn, sessionId, maySeeRequests }} />
          <footer>
            <span>${dotted(date(turn.start), split(turn.usage))}</span>
            ${
              ended && mayFork &&
              html`
                <${Action} class="link" icon="git-fork" onPress=${() => fork(sessionId, turn.last_seq)}>
                  Fork from here
                <//>
              `
            }
          </footer>
        </div>
      `}
    </details>
  `;
}

export function split(usage) {
  const count = (key, name) => usage[key] > 0 && `${number(usage[key])} ${name}`;
  return dotted(
    count("input_tokens", "in"),
    count("cached_tokens", "cached"),
    count("output_tokens", "out"),
    count("reasoning_tokens", "reasoning"),
  );
}

function Waterfall({ turn, sessionId, maySeeRequests }) {
  const end = turn.end ?? now();
  const share = (seconds) => `${Math.min(100, Math.max(0, (100 * seconds) / (end - turn.start || 1)))}%`;
  return html`
    <table aria-label="Waterfall of turn ${turn.number}">
      ${Object.values(turn.spans).map((span) => {
        const seconds = (span.end ?? end) - span.start;
        const label = span.note ? `${span.label} (${span.note})` : span.label;
        return html`
          <tr data-kind=${span.kind} class=${span.note && "cut"}>
            <th scope="row" class="clip" title=${label}>
              ${maySeeRequests && !span.call_id && span.last_seq
                ? html`<${RequestLink} sessionId=${sessionId} turn=${turn.number} seq=${span.last_seq}>${label}<//>`
                : label}
            </th>
            <td class="track">
              <i style=${{ flexBasis: share(span.start - turn.start) }} />
              <b style=${{ flexBasis: share(seconds) }} />
            </td>
            <td>${duration(seconds)}</td>
            <td class="tokens" title=${split(span.usage)}>${tokens(span.usage)}</td>
            <td>${cost(span.usage)}</td>
          </tr>
        `;
      })}
    </table>
  `;
}
