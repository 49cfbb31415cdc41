// A model's Markdown as HTML that runs nothing and fetches nothing: raw HTML stays text, and images are off.
import "../vendor/markdown-it.js";
import { shared } from "./ui.js";

const HIGHLIGHTED_CHARS = 30_000;

// highlight.js, once a code block has needed it.
export const highlighter = shared(null);
let loading = null;

function highlight(code, language) {
  if (!language || code.length > HIGHLIGHTED_CHARS) return "";
  loading ??= import("../vendor/highlight.js").then(
    (module) => highlighter.set(module.default),
    () => {},
  );
  return highlighter.get()?.getLanguage(language) ? highlighter.get().highlight(code, { language }).value : "";
}

const parser = globalThis.markdownit({ html: false, linkify: true, breaks: true, highlight }).disable("image");
parser.linkify.set({ fuzzyLink: false }); // A file's name, such as setup.py, is no address.
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

const { rules } = parser.renderer;

rules.link_open = (tokens, index, options, _, renderer) => {
  const link = tokens[index];
  link.attrSet("target", "_blank");
  link.attrSet("rel", "noopener noreferrer");
  link.attrSet("title", link.attrGet("href"));
  return renderer.renderToken(tokens, index, options);
};

// The content policy allows no `style` attribute, which is how markdown-it aligns a column.
rules.th_open = rules.td_open = (tokens, index, options, _, renderer) => {
  const cell = tokens[index];
  cell.attrs = cell.attrs?.map(([, style]) => ["class", style.replace("text-align:", "align-")]) ?? null;
  return renderer.renderToken(tokens, index, options);
};

export function showMarkdown(element, text) {
  patchChildren(element, Object.assign(document.createElement("template"), { innerHTML: parser.render(text) }).content);
}

// Changes only the nodes that differ, and appends to a text that has grown, so a selection outlasts a streaming reply.
function patchChildren(shown, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Text && node.data?.startsWith(old.data)) old.appendData(node.data.slice(old.length));
    else if (old instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) patchChildren(old, node);
    else old.replaceWith(node);
  });
  while (shown.childNodes.length > nodes.length) shown.lastChild.remove();
}
