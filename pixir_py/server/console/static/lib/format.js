// Times, counts and money as text. Times are seconds since the epoch, by the server's clock.

const UNITS = [
  ["y", 31_536_000],
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];
let clockOffset = 0;

export const setServerTime = (time) => void (clockOffset = time - Date.now() / 1000);
export const now = () => Date.now() / 1000 + clockOffset;

export const number = (value) => value.toLocaleString("en");
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
export const titleOf = (session) => session.title || session.id;

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  return seconds < 60 ? `${seconds.toFixed(1)} s` : roughly(seconds);
}

function roughly(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size * 0.99) ?? UNITS.at(-1);
  return `${Math.round(seconds / size)} ${unit}`;
}

export function relative(time) {
  const ahead = time - now();
  if (ahead > 2) return `in ${roughly(ahead)}`;
  return ahead > -60 ? "just now" : `${roughly(-ahead)} ago`;
}

export const date = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function tokens(usage) {
  const total = usage.input_tokens + usage.output_tokens;
  return total ? `${usage.estimated ? "~" : ""}${compact(total)} tokens` : "";
}

export function cost({ cost, estimated }) {
  if (cost === null) return "";
  const digits = cost > 0 && cost < 0.1 ? 4 : 2;
  const amount = cost > 0 && cost < 0.0001 ? "<$0.0001" : `$${cost.toFixed(digits).replace(/\B(?=(\d{3})+\.)/g, ",")}`;
  return (estimated ? "~" : "") + amount;
}

export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

// For what a person approves: no character is invisible, and none reorders its neighbours. JSON stays valid.
export function visible(text) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{DI}]/gu, (found) =>
    found.split("").map(escape).join(""),
  );
}
