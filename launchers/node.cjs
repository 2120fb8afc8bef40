// For `node --require`: routes the model requests of `http.request` and `https.request`, as fetch.cjs does `fetch`'s.
// Node ignores proxy variables for all three.
const http = require("node:http");
const https = require("node:https");
const { syncBuiltinESMExports } = require("node:module");
const { urlToHttpOptions } = require("node:url");
const { routed } = require("./fetch.cjs");

const OWN_CONNECTION = ["ca", "cert", "pfx", "socketPath", "createConnection"];
const send = http.request;

function addressOf(options, protocol) {
  const host = options.hostname ?? options.host ?? "localhost";
  const port = options.port ? `:${options.port}` : "";
  return `${protocol}//${host.includes(":") ? `[${host}]` : host}${port}${options.path}`;
}

function wrap(library, protocol) {
  const own = library.request;
  library.request = function request(...args) {
    const [first, second] = args;
    const isUrl = typeof first === "string" || first instanceof URL;
    const options = isUrl ? { ...urlToHttpOptions(new URL(first)), ...second } : { ...first };
    const { method, auth, signal, timeout } = options;
    const { host, Host, ...headers } = options.headers ?? {};
    // A path that is a whole URL is on its way to the proxy already.
    const isPlain = options.path?.startsWith("/") && !Array.isArray(options.headers);
    const isOwn = OWN_CONNECTION.some((name) => options[name] || options.agent?.options?.[name]);
    const url = isPlain && !isOwn && routed(addressOf(options, protocol), method);
    if (!url) return own.apply(this, args);
    return send(url, { method, auth, signal, timeout, headers }, args.find((arg) => typeof arg === "function"));
  };
}

wrap(http, "http:");
wrap(https, "https:");
syncBuiltinESMExports();
