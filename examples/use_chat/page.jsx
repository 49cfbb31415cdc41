// A chat page with nothing but `useChat`. Reload it in mid-answer, or restart the server while it asks for an approval.

import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  generateId,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovals,
  lastAssistantMessageIsCompleteWithToolCalls as hasResults,
} from "ai";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";

const id = (localStorage.chat ??= generateId());
const transport = new DefaultChatTransport({
  api: "agent/ai-sdk",
  // The server has the history, so the last answer and what follows it are enough.
  prepareSendMessagesRequest: ({ id, messages, trigger, messageId }) => ({
    body: { id, messages: messages.slice(messages.findLastIndex(({ role }) => role === "assistant")), trigger, messageId },
  }),
  // The answer may end between loading the messages and resuming, so ask for it even then.
  prepareReconnectToStreamRequest: ({ api, id }) => ({ api: `${api}/${id}/stream?ended=true` }),
});

function Tool({ part, chat }) {
  const [tool, { toolCallId }] = [getToolName(part), part];
  const decide = (approved) => () => chat.addToolApprovalResponse({ id: part.approval.id, approved });
  const choose = (output) => () => chat.addToolOutput({ tool, toolCallId, output });
  const isQuestion = tool === "ask_user";
  return (
    <p className="tool">
      {isQuestion ? part.input.question : <code>{`${tool} ${JSON.stringify(part.input)}`}</code>}
      {part.state === "approval-requested" && <button onClick={decide(true)}>Approve</button>}
      {part.state === "approval-requested" && <button onClick={decide(false)}>Deny</button>}
      {isQuestion && part.state === "input-available" &&
        part.input.choices?.map((choice) => <button key={choice} onClick={choose(choice)}>{choice}</button>)}
      {part.state === "output-available" && " ✓"}
      {part.state === "output-denied" && " denied"}
      {part.state === "output-error" && " no result"}
    </p>
  );
}

function Part({ part, chat }) {
  if (part.type === "text") return part.providerMetadata?.pixir?.void ? null : <p>{part.text}</p>;
  if (part.type === "data-notice") return <p className="notice">{part.data.text}</p>;
  return isToolUIPart(part) ? <Tool part={part} chat={chat} /> : null;
}

function Chat() {
  const chat = useChat({ id, transport, sendAutomaticallyWhen: (state) => hasApprovals(state) || hasResults(state) });
  const isBusy = chat.status === "submitted" || chat.status === "streaming";

  async function load() {
    const response = await fetch(`agent/ai-sdk/${id}/messages`);
    if (response.ok) chat.setMessages(await response.json());
    await chat.resumeStream();
  }
  useEffect(() => void load(), []);

  // The SDK's own `stop` only closes the connection, which stops nothing.
  const stop = () => fetch(`agent/sessions/${id}/interrupt`, { method: "POST" });
  const send = (form) => void chat.sendMessage({ text: form.get("text") });
  return (
    <>
      <div role="log">
        {chat.messages.map((message) => (
          <article key={message.id} className={message.role}>
            {message.parts.map((part, index) => <Part key={index} part={part} chat={chat} />)}
          </article>
        ))}
      </div>
      {chat.error && <p role="alert">{describe(chat.error)} <button onClick={load}>Reconnect</button></p>}
      <form action={send}>
        <input name="text" aria-label="Message" placeholder="Ask for a refund, or a shirt" required autoFocus />
        <button disabled={isBusy}>Send</button>
        {isBusy && <button type="button" onClick={stop}>Stop</button>}
        {!isBusy && chat.messages.length > 0 && <button type="button" onClick={() => chat.regenerate()}>Again</button>}
      </form>
    </>
  );
}

function describe(error) {
  try {
    return JSON.parse(error.message).errorText;
  } catch {
    return error.message;
  }
}

createRoot(document.getElementById("root")).render(<Chat />);
