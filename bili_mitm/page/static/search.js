// The results of a search, ranked as they are for the model.

import { ask } from "./api.js";
import { chunks } from "./cards.js";
import { empty, fill, h, link, sync } from "./dom.js";
import * as filters from "./filters.js";
import * as format from "./format.js";

const REF = /^([mb])(\d{1,15})(?:@(\w+))?$/i;

/** The place of a ref that was typed into the search, if it is one and there is such a thing. "b64" may be a word. */
export async function placeOfRef(text, current) {
  const [, letter, digits, conversation = current] = text.match(REF) ?? [];
  if (!letter || !conversation) return null;
  const ref = letter.toLowerCase() === "m" ? format.ref(Number(digits)) : `b${Number(digits)}`;
  const place = ["c", conversation, ref];
  return ask("ref", { conversation, ref }).then(
    () => place,
    () => null,
  );
}

function hitCard(hit, query, scope) {
  const href = link(["c", hit.conversation, hit.ref], { at: hit.offset, to: hit.offset + hit.length, q: query });
  const facts = [hit.role, hit.tool, format.moment(hit.time)].filter(Boolean).map((fact) => h("span", fact));
  const header = h(
    "header",
    h("a", { href }, h("span.ref", hit.ref), hit.conversation !== scope && [" ", format.titleOf(hit)]),
    h("p.facts", facts),
  );
  return h("article.hit", header, h("div.text", chunks(hit.text, hit.found)));
}

export class Results {
  #hits = null;
  #opened = null;
  scope = h("span");
  results = h("div", { onclick: (event) => (this.#opened = event.target.closest("a") ?? this.#opened) });

  constructor(query) {
    [this.query, this.conversation] = [query.get("q") ?? "", query.get("in") || undefined];
    this.title = `Search: ${this.query}`;
    this.node = h("div", h("header.heading", h("div", h("h1", this.title), h("p.facts", this.scope))), this.results);
  }

  /** Have the next refresh search again. */
  expire() {
    this.#hits = null;
  }

  /** `known` has the ids of the conversations that are left. */
  forgetUnless(known) {
    if (this.#hits?.some((hit) => !known.has(hit.conversation))) this.expire();
  }

  /** After going back, the keyboard goes on from the hit that was opened. */
  get lastFocus() {
    return this.#opened;
  }

  /** Results keep their order while they are read. They are asked for again if there are none, or one is forgotten. */
  async refresh(pulse, known) {
    if (known) this.forgetUnless(known);
    if (!this.#hits?.length) this.expire();
    this.#hits ??= await ask("search", { query: this.query, conversation: this.conversation, ...filters.chosen() });
    const all = h("a", { href: link(["search"], { q: this.query }) }, "Search all conversations");
    const scope = this.conversation
      ? ["In this conversation and its subagents. ", all]
      : `In every original and digest. ${filters.described()}`;
    if (!this.conversation || !this.scope.firstChild) fill(this.scope, scope);
    sync(this.results, this.#hits.length ? this.#hits : [null], (hit) =>
      hit ? hitCard(hit, this.query, this.conversation) : empty("Nothing matches", this.#advice()),
    );
  }

  #advice() {
    if (!REF.test(this.query)) return "Search finds words, identifiers and paths, not synonyms. Try fewer or other words.";
    if (this.conversation) return `This conversation has no ${this.query}.`;
    return "Each conversation has its own refs. Open one first, or add its id, as in m00012@1a2b3c4d.";
  }
}
