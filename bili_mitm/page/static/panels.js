// What stands below a conversation's chart: its view, or its blocks.

import { ask } from "./api.js";
import { QUOTES, blockCard, blockNode, messageCard, wordsCard } from "./cards.js";
import { empty, failure, fill, h, sync } from "./dom.js";
import * as format from "./format.js";

const EARLIER = 200; // messages for each click on a gap
const WHEN_IT_FOLDS = "bili folds old messages once that pays, or when the view nears its limit.";

/** The size is 0 where it is unknown, and where the agent sends its instructions as messages. */
function lead(preamble) {
  if (!preamble) return "What the model gets, apart from any system prompt and tools that come beside the messages. ";
  return `What the model gets after the agent's system prompt and tools (about ${format.tokens(preamble)} tokens), which bili does not keep. `;
}

class ViewPanel {
  #start = null;
  lead = h("span");
  rows = h("div.rows");
  node = h(
    "div",
    h("p.lead", this.lead, h("button.more", { onclick: () => this.#toNewest() }, "Go to the newest")),
    this.rows,
  );

  constructor(conversation) {
    this.conversation = conversation;
  }

  async refresh() {
    const asked = this.#start;
    const { preamble, start, pieces } = await ask("view", { conversation: this.conversation, start: asked });
    if (this.#start !== asked) return;
    this.#start = start;
    fill(this.lead, lead(preamble), pieces.some((piece) => piece.type === "block") && QUOTES);
    sync(this.rows, pieces, (piece) => this.#card(piece));
  }

  #toNewest() {
    this.rows.lastElementChild.scrollIntoView({ block: "end" });
    [...this.rows.querySelectorAll("a")].at(-1).focus({ preventScroll: true });
  }

  #card(piece) {
    if (piece.type === "message") return messageCard(this.conversation, piece);
    if (piece.type === "block") return blockCard(this.conversation, piece);
    if (piece.type === "words") return wordsCard(this.conversation, piece);
    const words = `${format.count(piece.stop - piece.start, "more message")} in the view. Show earlier ones`;
    return h("button.gap", { onclick: (event) => this.#widen(piece, event.currentTarget) }, words);
  }

  async #widen(gap, button) {
    const above = button.previousElementSibling;
    this.#start = Math.max(gap.start, gap.stop - EARLIER);
    try {
      await this.refresh();
      const next = above?.nextElementSibling ?? this.rows;
      (next.querySelector("a, button") ?? next).focus();
    } catch (error) {
      button.after(failure(error));
    }
  }
}

class BlocksPanel {
  node = h("div");

  constructor(conversation) {
    this.conversation = conversation;
  }

  async refresh() {
    const { in_view: inView, earlier } = await ask("blocks", { conversation: this.conversation });
    const groups = [
      ["In the view. Each opens to the blocks that it replaced, and down to the originals.", inView],
      ["No longer in the view, as after the agent's own compaction. The model can still open them.", earlier],
    ];
    const items = groups.flatMap(([words, blocks]) => (blocks.length ? [words, ...blocks] : []));
    sync(this.node, items.length ? items : [null], (item) => {
      if (item === null) return empty("Nothing is folded yet", WHEN_IT_FOLDS);
      return typeof item === "string" ? h("p.lead", item) : blockNode(this.conversation, item);
    });
  }
}

export const PANELS = { view: ViewPanel, blocks: BlocksPanel };
