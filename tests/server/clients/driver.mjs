// The official clients, driven by one JSON command a line. Each answer is what a page would have then.

import { createInterface } from "node:readline";

const clients = new Map();
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // HttpAgent logs each error that it also throws.

const tick = () => new Promise((resolve) => setTimeout(resolve, 5));

async function aiSdk({ library, url, id, headers, body, pageTools = {}, load = false }) {
  const ai = await import(library);
  const seen = { posts: 0, toolCalls: [], data: [], finishReason: null };
  const state = {
    status: "ready",
    messages: load ? await (await fetch(`${url}/${id}/messages`, { headers })).json() : [],
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: structuredClone,
  };
  if (state.messages.length) await ai.validateUIMessages({ messages: state.messages });
  const counting = (address, init) => {
    if (init.method === "POST" && ++seen.posts > 20) throw new Error("The page posts without end.");
    return fetch(address, init);
  };
  // Old releases add a resumed answer to the one that they have, so their pages do as docs/chat-kits.md says.
  const isOld = library.endsWith("oldest");
  const evenIfEnded = ({ api, id }) => ({ api: `${api}/${id}/stream?ended=true` });
  const prepareReconnectToStreamRequest = isOld ? evenIfEnded : undefined;
  const chat = new (class extends ai.AbstractChat {})({
    id,
    state,
    transport: new ai.DefaultChatTransport({ api: url, headers, body, fetch: counting, prepareReconnectToStreamRequest }),
    sendAutomaticallyWhen: (options) =>
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(options) ||
      ai.lastAssistantMessageIsCompleteWithToolCalls(options),
    onToolCall({ toolCall: { toolName: tool, toolCallId } }) {
      seen.toolCalls.push(tool);
      if (tool in pageTools) chat.addToolOutput({ tool, toolCallId, output: pageTools[tool] });
    },
    onData: (part) => seen.data.push(part),
    onFinish: ({ finishReason }) => (seen.finishReason = finishReason ?? null),
  });
  const resume = chat.resumeStream;
  chat.setMessages = (messages) => void (state.messages = messages);
  chat.resumeStream = () => {
    if (isOld && state.messages.at(-1)?.role === "assistant") state.messages.pop();
    return resume();
  };
  return {
    target: chat,
    validate: () => ai.validateUIMessages({ messages: state.messages }),
    isBusy: () => ["submitted", "streaming"].includes(state.status),
    view: () => ({ ...seen, messages: state.messages, error: state.error?.message ?? null }),
  };
}

async function agUi({ library, url, id, headers, messages, state }) {
  const { HttpAgent } = await import(library);
  const agent = new HttpAgent({ url, threadId: id, headers, initialMessages: messages, initialState: state });
  let events = [];
  agent.subscribe({ onRunInitialized: () => void (events = []), onEvent: ({ event }) => void events.push(event) });
  return {
    target: agent,
    isBusy: () => agent.isRunning,
    view: () => ({ messages: agent.messages, state: agent.state, events }),
  };
}

// With `until`, answers as soon as the messages have that text. Otherwise, once the client has come to rest.
async function carryOut({ name, create, method, args = [], until }) {
  if (create) clients.set(name, await (create.library.includes("ag-ui") ? agUi : aiSdk)(create));
  const client = clients.get(name);
  let thrown = null;
  let isPending = Boolean(method);
  if (method) {
    Promise.resolve(method === "validate" ? client.validate() : client.target[method](...args))
      .catch((error) => (thrown = error.message))
      .finally(() => (isPending = false));
  }
  const isShown = () => JSON.stringify(client.view().messages).includes(until);
  for (let calm = 0; until ? !isShown() && !thrown : calm < 2; calm = isPending || client.isBusy() ? 0 : calm + 1) {
    await tick();
  }
  return { ...client.view(), thrown, warnings: warnings.splice(0) };
}

// HttpAgent leaves one unhandled when its connection breaks.
process.on("unhandledRejection", () => {});
for await (const line of createInterface({ input: process.stdin })) {
  const answer = await carryOut(JSON.parse(line)).catch((error) => ({ crashed: error.stack }));
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
