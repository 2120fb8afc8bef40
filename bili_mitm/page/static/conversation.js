// One conversation: its figures and chart, and below them its view or its blocks.

import { compact, download, forget } from "./actions.js";
import { ask } from "./api.js";
import { Chart } from "./chart.js";
import { fill, h, link } from "./dom.js";
import * as format from "./format.js";
import { PANELS } from "./panels.js";
import { cacheTile, moneyTile, smallPrint, tile } from "./savings.js";

function about(summary, models) {
  const facts = [
    summary.agent + (summary.subagent ? " subagent" : ""),
    summary.fork_of && ["continues ", h("a", { href: link(["c", summary.fork_of]) }, summary.fork_of)],
    ...models,
    summary.project,
    summary.id,
    format.count(summary.items, "message"),
    format.moment(summary.updated),
  ];
  return facts.filter(Boolean).map((fact) => h("span", fact));
}

function sizeTiles(summary, folds) {
  const { history_tokens: history, view_tokens: view } = summary;
  if (!view) return null; // it was imported, or its provider reports no usage
  return [
    tile("History", format.tokens(history), "tokens, as bili estimates them"),
    tile("View", format.tokens(view), `tokens, after ${format.count(folds, "fold")}`),
  ];
}

export class Conversation {
  #stamp = null;
  title = "";
  chart = new Chart();
  heading = h("h1");
  facts = h("p.facts");
  tiles = h("dl.tiles");
  print = h("div");
  panel = h("div");
  panels = {};

  constructor(conversation) {
    this.conversation = conversation;
    const button = (words, onclick) => h("button", { onclick }, words);
    const actions = [
      button("Compact", () => compact(this.conversation, () => this.#describe())),
      button("Export", () => download(this.conversation)),
      button("Forget", () => forget(this.conversation)),
    ];
    [this.orderState, this.withdraw] = [h("span"), button("Cancel", () => this.#withdraw())];
    this.order = h("p.notice", { role: "status", hidden: true }, this.orderState, this.withdraw);
    this.tabs = {
      view: h("a", { href: link(["c", conversation]) }, "View"),
      blocks: h("a", { href: link(["c", conversation, "blocks"]) }, "Blocks"),
    };
    const header = h("header.heading", h("div", this.heading, this.facts), h("div.actions", actions));
    const tabs = h("nav.tabs", { "aria-label": "This conversation" }, Object.values(this.tabs));
    this.node = h("div", header, this.order, this.tiles, this.chart.node, this.print, tabs, this.panel);
  }

  turnTo(tab) {
    this.shown = this.panels[tab] ??= new PANELS[tab](this.conversation);
    for (const [name, node] of Object.entries(this.tabs)) node.ariaCurrent = name === tab ? "page" : null;
    fill(this.panel, this.shown.node);
  }

  async refresh(pulse) {
    if (pulse && pulse.one === this.#stamp) return;
    await Promise.all([this.#describe(), this.shown.refresh()]);
    this.#stamp = pulse?.one;
  }

  async #withdraw() {
    try {
      await ask("withdraw", { conversation: this.conversation });
      this.order.hidden = true;
    } catch (error) {
      alert(`The compaction still stands. ${error.message}`);
    }
  }

  async #describe() {
    const answer = await ask("conversation", { conversation: this.conversation });
    const { summary, spending, compacting, compacted, samples } = answer;
    [this.conversation, this.title] = [summary.id, format.titleOf(summary)];
    this.chart.show(summary.id, samples);
    const isBilled = spending.with_bili.requests > 0;
    const sizes = sizeTiles(summary, this.chart.folds);
    this.order.hidden = !compacting && !compacted;
    fill(this.orderState, compacting ? "It will be compacted on its next request." : `Compact ${compacted}.`);
    fill(this.withdraw, compacting ? "Cancel" : "Dismiss");
    fill(this.heading, this.title);
    fill(this.facts, about(summary, spending.models));
    fill(this.tiles, isBilled && moneyTile(spending), sizes, isBilled && cacheTile(spending));
    fill(this.print, isBilled && smallPrint(spending));
  }
}
