// Messages, blocks and their texts.

import { ask } from "./api.js";
import { failure, fill, h, link, load } from "./dom.js";
import * as format from "./format.js";

const LINES = { prompt: 16, text: 16, digest: 16, context: 2, fixture: 2, reminder: 2 }; // shown at first, by the kind of part
const LINE = 180; // characters that count as one
const CHUNK = 20_000;
const SPEAKERS = { user: "User", assistant: "Model", tool: "Tool result", system: "System" };
const LABELS = {
  context: "Standing context",
  instruction: "Instruction",
  reminder: "The agent's reminder",
  notice: "The agent's notice",
  thinking: "Thinking",
  media: "Attachment",
  fixture: "In the provider's own form",
  other: "Other",
  dialogue: "Dialogue",
  quotes: "Quoted output",
  digest: "Quoted output: the model's digest",
};
export const QUOTES =
  "Quoted output reaches the model as the result of a decompress call that bili adds, " +
  "or as marked text where the provider would refuse such a call. ";

/** Where a text may be cut: at the end of a line if there is one, and never inside a character. */
function cut(text, start, most) {
  if (start + most >= text.length) return text.length;
  const line = text.slice(start, start + most).lastIndexOf("\n") + 1;
  return start + (line > most / 2 ? line : most + (text.codePointAt(start + most - 1) > 0xffff));
}

/** A text with a link for each ref. A block's number counts only in bili's own markup, as code has names like b1. */
function withLinks(text, conversation) {
  if (!conversation) return text;
  const pieces = text.split(/(\bm\d{5,15}\b(?!@)|(?<=^<bili-(?:block|output) [^>\n]*)\bb\d{1,15}\b)/m);
  return pieces.map((piece, at) => (at % 2 ? h("a", { href: link(["c", conversation, piece]) }, piece) : piece));
}

/** One stretch of a text, with what a search found in it. */
function stretch(text, start, end, found, conversation) {
  const plain = (from, to) => withLinks(text.slice(from, to), conversation);
  const [left, right] = [found?.start ?? end, found?.stop ?? end].map((at) => Math.min(Math.max(at, start), end));
  if (left === right) return plain(start, end);
  const inside = [];
  let at = left;
  for (const [index, mark] of found.marks.entries()) {
    const [from, to] = [Math.max(mark[0], left), Math.min(mark[1], right)];
    if (from >= to) continue;
    inside.push(plain(at, from), h(index === found.best ? "mark.best" : "mark", text.slice(from, to)));
    at = to;
  }
  return [plain(start, left), h("span.found", inside, plain(at, right)), plain(right, end)];
}

/** The browser lays out only the chunks that are on screen or near a hit, which keeps a text of megabytes quick. */
export function chunks(text, found, conversation) {
  const made = [];
  for (let start = 0, end; start < text.length; start = end) {
    end = cut(text, start, CHUNK);
    const isNear = found && found.start < end + CHUNK && found.stop > start - CHUNK;
    made.push(h(start && !isNear ? "div.lazy" : "div", stretch(text, start, end, found, conversation)));
  }
  return made;
}

/** A text, of which only the start shows until it is opened. With a `conversation`, its refs are links. */
function passage(text, { open = false, found, lines = 8, conversation } = {}) {
  const start = text
    .slice(0, cut(text, 0, lines * LINE))
    .split("\n", lines)
    .join("\n");
  const body = h("div.text");
  if (text.length - start.length < 120) return fill(body, chunks(text, found, conversation));
  const toggle = h("button.more", { onclick: () => show(!open) });
  function show(whole) {
    open = whole;
    fill(body, whole ? chunks(text, found, conversation) : withLinks(start, conversation));
    fill(toggle, whole ? "Show less" : `Show all ${format.count(text.length, "character")}`);
    toggle.setAttribute("aria-expanded", whole);
    if (!whole && toggle.isConnected) toggle.scrollIntoView({ block: "nearest" });
  }
  show(open);
  return [body, toggle];
}

function partOf(part, open, conversation) {
  const label = part.kind === "call" ? part.name : part.error ? "Error" : LABELS[part.kind];
  const options = { open, found: part.found, lines: LINES[part.kind], conversation };
  const text = part.text ? passage(part.text, options) : part.kind !== "call" && h("p.note", "No text");
  const heading = label && h("span.label", { title: ["quotes", "digest"].includes(part.kind) && QUOTES }, label);
  return h("div.part", { "data-kind": part.kind, "data-error": part.error }, heading, text);
}

function row(kind, name, details, body) {
  return h("article.row", { "data-from": kind }, h("header", h("b", name), details), h("div.body", body));
}

export function messageCard(conversation, message, { open = false } = {}) {
  const name = message.ref === null ? null : format.ref(message.ref);
  const place = name
    ? h("a.ref", { href: link(["c", conversation, name]), title: message.time && format.moment(message.time) }, name)
    : h("span.note", { title: "bili answered this call itself, so the agent never saw it" }, "hidden round");
  return row(
    message.speaker,
    SPEAKERS[message.speaker],
    place,
    message.parts.map((part) => partOf(part, open)),
  );
}

const kindOf = (block) => (block.has_digest ? "Digest" : "Trail") + (block.tier ? `, tier ${block.tier}` : "");
const sizesOf = (block) => `${format.tokens(block.covers)} → ${format.tokens(block.tokens)} tokens`;

export function blockCard(conversation, block, { open = false } = {}) {
  const name = `b${block.number}`;
  const caption = h(
    "p.caption",
    h("b", kindOf(block)),
    ` of ${format.refs(block.first, block.last)} · ${sizesOf(block)}`,
  );
  return row("bili", "Block", h("a.ref", { href: link(["c", conversation, name]) }, name), [
    caption,
    block.parts.map((part) => partOf(part, open, conversation)),
  ]);
}

export const wordsCard = (conversation, { text, quoted }) =>
  row("bili", "bili", null, partOf({ kind: quoted ? "quotes" : "words", text }, false, conversation));

function disclosure(summary, work) {
  const inside = h("div.inside");
  const details = h("details.node", h("summary", summary), inside);
  details.addEventListener("toggle", () => load(inside, work), { once: true });
  return details;
}

/** A block in the tree. It opens to its text, and to the blocks and originals that it stands for. */
export function blockNode(conversation, block) {
  const summary = [
    h("span.tag", `b${block.number}`),
    h("b", kindOf(block)),
    h("span.ref", format.refs(block.first, block.last)),
    h("span.gist", block.gist),
    h("span.note", sizesOf(block)),
  ];
  return disclosure(summary, async () => {
    const { parts, children } = await ask("block", { conversation, number: block.number });
    const alone = h("a", { href: link(["c", conversation, `b${block.number}`]) }, "Open on its own");
    const wording = parts.map((part) => partOf(part, false, conversation));
    return [h("div.wording", alone, wording), childNodes(conversation, children)];
  });
}

export function childNodes(conversation, children) {
  return children.map((child) => {
    if (child.type === "block") return blockNode(conversation, child);
    const summary = [h("b", "Originals"), h("span.ref", format.refs(child.first, child.last))];
    return disclosure(summary, () => originals(conversation, child.first, child.last));
  });
}

async function originals(conversation, first, last) {
  const { messages, left } = await ask("originals", { conversation, first, last });
  if (!messages.length) return h("p.note", "None: a rewind or a side request used these refs.");
  const button = h("button.gap", { onclick: goOn }, `Show more (${format.count(left, "message")} left)`);
  const rest = h("div", button);
  async function goOn() {
    try {
      fill(rest, await originals(conversation, messages.at(-1).ref + 1, last));
      rest.querySelector("a")?.focus();
    } catch (error) {
      fill(rest, failure(error, goOn));
    }
  }
  return [messages.map((message) => messageCard(conversation, message)), left > 0 && rest];
}
