// The images and files of a prompt or a result.
import { attachmentPath, download, fetchBlob } from "../lib/api.js";
import { html, useEffect, useRef, useState } from "../lib/ui.js";
import { Action, Dialog, closeDialog } from "./controls.js";

export function Attachments({ sessionId, attachments }) {
  const one = ({ id, name }) => {
    const path = attachmentPath(sessionId, id);
    if (name === null)
      return html`<${Picture} key=${id} path=${path} />`;
    return html`
      <${Action} icon="file-text" title="Download" onPress=${() => download(path, name)}>
        <span class="clip">${name}</span>
      <//>
    `;
  };
  return html`
    ${attachments.length > 0 && html`<div class="attachments">${attachments.map(one)}</div>`}
    ${attachments.map(({ notice }) => notice && html`<p class="caption">${notice}</p>`)}
  `;
}

// It is fetched when it comes into view. Its box has a fixed size, so nothing moves when it arrives.
function Picture({ path }) {
  const [{ url, problem }, setLoaded] = useState({});
  const [isLarge, setLarge] = useState(false);
  const box = useRef();
  useEffect(() => {
    const observer = new IntersectionObserver((seen) => {
      if (!seen.some((x) => x.isIntersecting)) return;
      observer.disconnect();
      fetchBlob(path).then(
        (blob) => setLoaded({ url: URL.createObjectURL(blob) }),
        (error) => setLoaded({ problem: error.message }),
      );
    });
    observer.observe(box.current);
    return () => observer.disconnect();
  }, [path]);
  useEffect(() => () => url && URL.revokeObjectURL(url), [url]);
  return html`
    <button
      ref=${box}
      type="button"
      class="picture"
      title=${problem ?? "Enlarge"}
      onClick=${() => setLarge(Boolean(url))}
    >
      ${
        url
          ? html`<img src=${url} alt="An attached image" />`
          : problem
            ? "The image did not load"
            : "Loading…"
      }
    </button>
    ${isLarge && html`
      <${Dialog} title="Image" onClose=${() => setLarge(false)}>
        <img src=${url} alt="The attached image, enlarged" />
        <footer><button onClick=${closeDialog}>Close</button></footer>
      <//>
    `}
  `;
}
