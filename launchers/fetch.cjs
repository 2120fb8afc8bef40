// Sends the model requests that a program makes with `fetch` to bili's address, whichever host they are for.
// It is also a Pi extension.
const MODEL_PATHS = [
  /\/(v1\/messages(\/count_tokens)?|responses(\/compact)?|chat\/completions)$|:(g|streamG)enerateContent$/,
  /\/publishers\/anthropic\/models\/[^/]+:(r|streamR)awPredict$/,
  /\/model\/.+\/(invoke(-with-response-stream)?|converse(-stream)?|count-tokens)$/,
];
const PREFIX = /^https?:\/\/(127\.0\.0\.1|localhost):\d+\/bili\/(~[^/]+\/)?(?=https?:\/\/)/;

const prefix = process.env.BILI_PREFIX;
const send = globalThis.fetch;
let about = {};

// Where to send a request instead, if bili can fold it. An AWS signature still holds, as it is made by now.
function routed(url, method) {
  const isForModel = method?.toUpperCase() === "POST" && MODEL_PATHS.some((path) => path.test(url.split("?")[0]));
  if (!prefix || !isForModel || url.startsWith(prefix)) return undefined;
  return prefix + url.replace(PREFIX, "");
}

async function routedFetch(resource, init) {
  const request = typeof resource?.url === "string" ? resource : undefined;
  const headers = new Headers(init?.headers ?? request?.headers);
  const url = routed(request?.url ?? String(resource), init?.method ?? request?.method);
  // A dispatcher is a connection of the program's own, such as one with a client certificate.
  if (!url || init?.dispatcher) return send(resource, init);
  for (const [name, value] of Object.entries(about)) headers.set(name, value);
  return send(request ? new Request(url, request) : url, { ...init, headers });
}

if (prefix && send) globalThis.fetch = routedFetch;

// Pi names its session to some providers only, and to none when it asks for a summary. The proxy strips both headers.
function extendPi(pi) {
  for (const event of ["session_start", "turn_start"]) {
    pi.on(event, (_, { sessionManager, model }) => {
      about = { "x-acp-session": sessionManager.getSessionId(), "x-bili-window": model?.contextWindow ?? "" };
    });
  }
  const [program, ...args] = JSON.parse(process.env.BILI_STATUS || "[]");
  if (!program) return;
  const { execFile } = require("node:child_process");
  // Nothing waits for an answer, and one that comes after its session has ended is dropped.
  const ask = (topic) =>
    new Promise((resolve, reject) => execFile(program, [...args, topic], (error, text) => (error ? reject : resolve)(text)));
  async function show(ui) {
    const { systemMessage } = JSON.parse(await ask("problems"));
    if (systemMessage) ui.notify(systemMessage, "warning");
    ui.setStatus("bili", (await ask("line")).trim() || undefined);
  }
  pi.on("turn_end", (_, { hasUI, ui }) => void (hasUI && show(ui).catch(() => {})));
}

module.exports = Object.assign(extendPi, { routed });
