// Written by `bili plugin install opencode`, and deleted by `bili plugin remove opencode`.
// It sends model requests through bili. Whenever bili cannot be started, they go straight to the provider.
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";

const { prefix, start, routes, ca, news } = SITE;
const PROJECT = "x-bili-project";
const send = globalThis.fetch;
let isUp;
let warn = () => {};

function ensureProxy() {
  isUp = new Promise((resolve) =>
    execFile(start[0], start.slice(1), (error, _, message) => {
      if (error) warn(message.trim());
      resolve(!error);
    }),
  );
  return isUp;
}

async function sendOrBypass(resource, init) {
  const url = resource?.url ?? String(resource);
  if (url.startsWith(prefix) && (await (isUp ?? ensureProxy()))) {
    try {
      // Only bili can answer with this CA, so a program that has taken its port since is sent nothing.
      return await send(resource, { ...init, tls: { ca: await readFile(ca, "utf8"), rejectUnauthorized: true } });
    } catch (error) {
      // OpenCode tries again if bili is back. Otherwise this attempt goes straight to the provider.
      if ((await ensureProxy()) || resource?.bodyUsed) throw error;
    }
  }
  const headers = new Headers(init?.headers ?? resource?.headers);
  if (!url.startsWith(prefix) && !headers.has(PROJECT)) return send(resource, init);
  headers.delete(PROJECT);
  const own = url.replace(prefix, "");
  return send(resource?.url ? new Request(own, resource) : own, { ...init, headers });
}

function route() {
  // Or the user's proxy would be sent the requests for bili's address.
  const exempt = [process.env.no_proxy || process.env.NO_PROXY, "localhost"].filter(Boolean).join();
  process.env.NO_PROXY = process.env.no_proxy = exempt;
  globalThis.fetch = sendOrBypass;
  process.env.BILI_PREFIX = prefix;
  try {
    createRequire(import.meta.url)(routes);
  } finally {
    delete process.env.BILI_PREFIX;
  }
}

const isLaunched = process.env.HTTPS_PROXY?.startsWith("http://bili:");
const isRouted = !isLaunched && Boolean(globalThis.Bun); // only Bun's fetch takes a CA
if (isRouted) route();

export const Bili = async ({ client, directory }) => {
  const toast = (message, variant) => client.tui.showToast({ body: { message, variant } }).catch(() => {});
  function showNews() {
    execFile(news[0], news.slice(1), (error, text) => {
      const message = !error && text && JSON.parse(text).systemMessage;
      if (message) toast(message, /^bili folded.*$/.test(message) ? "info" : "warning");
    });
  }
  const notices = {
    "tool.execute.after": async () => showNews(),
    event: async ({ event }) => void (event.type === "session.idle" && showNews()),
  };
  if (!isRouted) return isLaunched ? notices : {};
  warn = (message) => toast(message, "warning");
  return {
    ...notices,
    "chat.message": async () => void ensureProxy(),
    "chat.headers": async (_, output) => void (output.headers[PROJECT] = encodeURIComponent(directory)),
  };
};
