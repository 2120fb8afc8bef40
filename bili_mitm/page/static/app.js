// Shows the page that the address names, and keeps it up to date.

import { Locked, Unreachable, ask, credential, dropToken, redeem, useToken } from "./api.js";
import { Conversation } from "./conversation.js";
import { empty, failure, fill, h, link } from "./dom.js";
import * as filters from "./filters.js";
import { List } from "./list.js";
import { Original } from "./original.js";
import { Home } from "./savings.js";
import { Results, placeOfRef } from "./search.js";

const PAUSE = { seen: 1000, hidden: 20_000 }; // milliseconds; asking also keeps a background proxy from going idle
const $ = (selector) => document.querySelector(selector);
const [main, searchBox, list] = [$("main"), $("#search input"), new List($("#list"))];

let page = null; // it has a `node`, a `title`, `refresh()` and perhaps a `conversation`; null while locked
let latest = null; // the last conversation shown, so that going back finds it as it was left
let results = null; // the last search, for the same reason
let stamp = null; // of the archive, when the page last caught up with it
let refused; // the credential that the proxy has turned down
const scrolled = new Map(); // by address

function route() {
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)/);
  return { path: path.split("/").filter(Boolean), query: new URLSearchParams(search) };
}

function pageFor({ path: [kind, conversation, part = "view"], query }, isBack) {
  if (!kind) return new Home();
  if (kind === "search") {
    const asked = new Results(query);
    const isSame = isBack && results?.query === asked.query && results.conversation === asked.conversation;
    return (results = isSame ? results : asked);
  }
  if (kind === "c" && conversation && /^[mb]\d{1,15}$/.test(part)) return new Original(conversation, part, query);
  if (kind === "c" && conversation && ["view", "blocks"].includes(part)) {
    if (latest?.conversation !== conversation) latest = new Conversation(conversation);
    latest.turnTo(part);
    return latest;
  }
  return {
    title: "Not found",
    node: empty("There is no such page", h("a", { href: link([]) }, "All conversations")),
    refresh() {},
  };
}

async function navigate() {
  const place = route();
  const ticket = place.query.get("ticket");
  if (ticket) {
    place.query.delete("ticket");
    history.replaceState(null, "", link(place.path, Object.fromEntries(place.query)));
    await redeem(ticket).catch(() => {}); // a used link is as good as any other in a browser that has the key
  }
  if (!credential() || credential() === refused) return lock(ticket && "That link has been used, or is too old.");
  const [before, isBack] = [page, history.state === "seen"];
  history.replaceState("seen", "");
  const shown = (page = pageFor(place, isBack));
  document.body.dataset.page = shown instanceof Home ? "home" : "other";
  list.node.hidden = searchBox.form.hidden = false;
  // The focus moves before the page loads, so that it is never taken from someone who has begun to type meanwhile.
  if (before && shown !== before && !list.node.contains(document.activeElement)) main.focus({ preventScroll: true });
  if (document.activeElement !== searchBox) searchBox.value = shown.query ?? "";
  searchBox.placeholder = shown.conversation ? "Search this conversation" : "Search all conversations";
  if (shown !== before) fill(main, h("p.waiting", "Loading…"));
  await show(shown);
  if (page !== shown) return;
  list.mark(shown.conversation);
  if (shown === before) return;
  if (isBack && document.activeElement === main) shown.lastFocus?.focus({ preventScroll: true });
  const left = isBack ? scrolled.get(location.href) : undefined;
  scrollTo(0, left ?? 0);
  if (left === undefined) shown.scrollToHit?.();
}

/** Bring a page up to date, or put its error in its place. */
async function show(shown, pulse, known) {
  try {
    await shown.refresh(shown.node.isConnected ? pulse : null, known);
    if (page !== shown) return;
    if (!shown.node.isConnected) fill(main, shown.node);
    document.title = `${shown.title} · bili`;
  } catch (error) {
    if (page !== shown) return;
    if (error instanceof Locked) return turnedDown();
    if (error instanceof Unreachable) stamp = null;
    if (error instanceof Unreachable && shown.node.isConnected) return;
    fill(
      main,
      failure(error, () => show(shown)),
      h("p", h("a", { href: link([]) }, "All conversations")),
    );
  }
}

function turnedDown() {
  const hadToken = credential()?.startsWith("bili_");
  dropToken();
  if (!hadToken) refused = credential();
  lock(hadToken ? "The proxy does not take that token." : "The proxy has restarted since this browser was let in.");
}

function lock(reason) {
  page = latest = results = stamp = null;
  document.title = "bili";
  list.node.hidden = searchBox.form.hidden = $("#pulse").hidden = $("#trouble").hidden = true;
  const token = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*bili_[!-~]+\\s*",
    placeholder: "bili_…",
    autocomplete: "off",
  });
  function onsubmit(event) {
    event.preventDefault();
    useToken(token.value.trim());
    navigate();
  }
  const form = h(
    "form",
    { onsubmit },
    h("label.field", "Or, on someone else's proxy, give your token", token),
    h("button", "Open"),
  );
  const how = [
    "Your conversations open only for you. Run ",
    h("code", "bili ui"),
    " in a terminal, and this page unlocks.",
  ];
  fill(main, h("div.lock", empty("This page is locked", ...(reason ? [reason] : []), how), form));
}

async function catchUp() {
  if (!page) return credential() && credential() !== refused ? navigate() : undefined;
  try {
    const pulse = await ask("pulse", { conversation: page.conversation });
    [$("#trouble").hidden, $("#pulse").hidden] = [true, false];
    if (pulse.all === stamp) return;
    const known = await list.refresh();
    stamp = pulse.all;
    if (page !== results) results?.forgetUnless(known);
    if (page) await show(page, pulse, known);
  } catch (error) {
    $("#pulse").hidden = true;
    if (error instanceof Locked) return page && turnedDown();
    const restart = ["This may be out of date. Run ", h("code", "bili ui"), " to start it again."];
    fill($("#trouble"), error.message, " ", error instanceof Unreachable && restart).hidden = false;
  }
}

/** A slow answer lengthens the pause, so that the page never takes much of the proxy's time. */
async function stayLive() {
  for (;;) {
    const began = performance.now();
    await catchUp();
    const pause = Math.max(
      document.hidden ? PAUSE.hidden : PAUSE.seen,
      Math.min(4 * (performance.now() - began), PAUSE.hidden),
    );
    await new Promise((resolve) => {
      document.onvisibilitychange = resolve;
      setTimeout(resolve, pause);
    });
  }
}

/** Choosing the system's own theme goes back to following it. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem("bili-theme") ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem("bili-theme");
  else localStorage.setItem("bili-theme", next);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("bili-theme") ?? "";
}

const go = (path, query) => (location.hash = link(path, query));

async function search(q) {
  const asker = page;
  const place = await placeOfRef(q, asker.conversation);
  if (page !== asker) return;
  if (place) return go(place);
  if (page.query !== q) return go(["search"], { q, in: page.conversation });
  page.expire(); // the address stays the same, so nothing else would search again
  main.focus({ preventScroll: true });
  show(page);
}

const SHORTCUTS = {
  "/": () => searchBox.focus(),
  "?": () => $("#keys").showModal(),
  f: () => list.filter.focus(),
  j: () => list.step(1),
  k: () => list.step(-1),
  v: () => page?.conversation && go(["c", page.conversation]),
  b: () => page?.conversation && go(["c", page.conversation, "blocks"]),
  h: () => go([]),
  t: switchTheme,
};

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (typing && event.key === "Escape") main.focus({ preventScroll: true });
  if (typing || !SHORTCUTS[event.key]) return;
  event.preventDefault();
  SHORTCUTS[event.key]();
});
searchBox.form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (searchBox.value.trim() && page) search(searchBox.value.trim());
});
filters.form.addEventListener("submit", (event) => event.preventDefault());
filters.form.addEventListener("change", () => {
  results?.expire();
  stamp = null;
  catchUp();
});
searchBox.addEventListener("focus", () => searchBox.select());
$("#skip").addEventListener("click", () => main.focus());
$("#theme").addEventListener("click", switchTheme);
$("#help").addEventListener("click", SHORTCUTS["?"]);
addEventListener("hashchange", (event) => {
  scrolled.set(event.oldURL, scrollY);
  navigate();
});
history.scrollRestoration = "manual";
applyTheme();
navigate().then(stayLive);
