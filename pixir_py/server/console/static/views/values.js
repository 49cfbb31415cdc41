// Text and JSON of any length, and Markdown.
import { number, visible } from "../lib/format.js";
import { highlighter, showMarkdown } from "../lib/markdown.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/ui.js";

const MARKDOWN_CHARS = 200_000;

// Text that is folded if it is long, with a button that says so.
export function LongText({ text, chars = 500, lines = 8, class: className = "" }) {
  const [isWhole, setWhole] = useState(false);
  const start = text.slice(0, chars).split("\n").slice(0, lines).join("\n");
  const isLong = start.length < text.trimEnd().length;
  return html`
    <div class="long-text ${className}">
      <div class="text">${isLong && !isWhole ? `${start}…` : text}</div>
      ${isLong && html`
        <button type="button" class="link" aria-expanded=${isWhole} onClick=${() => setWhole(!isWhole)}>
          ${isWhole ? "Show less" : `Show all ${number(text.length)} characters`}
        </button>
      `}
    </div>
  `;
}

// `fields` are pairs of a name and its value as JSON text. No number is ever parsed, so none is rounded.
export function Fields({ fields, ...limits }) {
  return html`
    <dl class="fields">
      ${fields.map(([name, json]) => {
        const isString = json.startsWith('"');
        const text = isString && json.includes("\\n") && JSON.parse(json).includes("\n") ? JSON.parse(json) : json;
        return html`
          <dt>${visible(name)}</dt>
          <dd><${LongText} text=${visible(text)} class=${isString ? "string" : ""} ...${limits} /></dd>
        `;
      })}
    </dl>
  `;
}

export function fieldsAsJson(fields) {
  const lines = fields.map(([name, json]) => `  ${JSON.stringify(name)}: ${json.replaceAll("\n", "\n  ")}`);
  return visible(`{\n${lines.join(",\n")}\n}`);
}

export function Markdown({ text }) {
  const loaded = highlighter.use();
  const element = useRef();
  useLayoutEffect(() => void (element.current && showMarkdown(element.current, text)), [text, loaded]);
  if (text.length > MARKDOWN_CHARS) return html`<${LongText} text=${text} chars=${5000} lines=${60} />`;
  return html`<div ref=${element} class="markdown" />`;
}
