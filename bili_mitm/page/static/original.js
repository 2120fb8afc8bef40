// One original or block, whole.

import { ask } from "./api.js";
import { blockCard, childNodes, messageCard } from "./cards.js";
import { fill, h, link } from "./dom.js";
import * as format from "./format.js";

const ABANDONED = "No longer part of the conversation: a rewind, a retry or a side request left it behind.";

export class Original {
  node = h("div");

  /** `query` may say which passage a search found in it. */
  constructor(conversation, ref, query) {
    this.conversation = conversation;
    this.title = ref;
    const [start, stop] = ["at", "to"].map((name) => Number(query.get(name)));
    this.hit = stop > start ? { query: query.get("q") ?? "", start, length: stop - start } : null;
  }

  /** It may be megabytes and never changes, so it is asked for again only to learn that it is forgotten. */
  async refresh(pulse, known) {
    if (pulse && known.has(this.conversation)) return;
    const question = { conversation: this.conversation, ref: this.title, hit: this.hit };
    const { summary, card, holders, children, abandoned, earlier, later } = await ask("ref", question);
    this.conversation = summary.id;
    const chain = holders.map((name, at) => [at > 0 && " → ", this.#linkTo(name)]);
    const place = holders.length > 0 && h("span", "Folded into ", chain);
    const facts = h("p.facts", card.time && h("span", format.moment(card.time)), place);
    const back = h("a.back", { href: link(["c", summary.id]) }, format.titleOf(summary));
    const step = (ref, words) => ref && this.#linkTo(format.ref(ref), words);
    const steps = h("div.actions", step(earlier, "← Earlier"), step(later, "Later →"));
    const body =
      card.type === "message"
        ? messageCard(summary.id, card, { open: true })
        : [childNodes(summary.id, children), blockCard(summary.id, card, { open: true })];
    const heading = h("header.heading", h("div", back, h("h1", this.title), facts), steps);
    fill(this.node, heading, abandoned && h("p.notice", ABANDONED), body);
  }

  /** Text that comes on screen is laid out only then, which may move the hit, so this repeats for a few frames. */
  async scrollToHit() {
    const target = this.node.querySelector("mark.best") ?? this.node.querySelector("mark, .found");
    for (let frame = 0; target?.isConnected && frame < 4; frame++) {
      target.scrollIntoView({ block: "center" });
      await new Promise(requestAnimationFrame);
    }
  }

  #linkTo(name, words = name) {
    return h("a", { href: link(["c", this.conversation, name]) }, words);
  }
}
