// The money, for one conversation and for all, as `bili stats` gives it.

import { ask } from "./api.js";
import { empty, fill, h, link, sync } from "./dom.js";
import * as filters from "./filters.js";
import * as format from "./format.js";

const ESTIMATE =
  "* An estimate for the agent alone, compacting by itself near its window. " +
  "Bills are at list prices for an API key; a subscription is not billed by the token.";

const QUOTA = "A quota is the whole account's, as the provider last reported it. What bili saves of it is not measured.";

export function tile(name, figure, note, tone) {
  return h("div.tile", { "data-tone": tone }, h("dt", name), h("dd.figure", figure), h("dd.note", note));
}

const cached = ({ with_bili: paid }) => format.share(paid.cache_read_tokens, paid.input_tokens);

export const cacheTile = (line) =>
  tile("Cache hits", cached(line), `of ${format.tokens(line.with_bili.input_tokens)} input tokens`);

export function moneyTile(line) {
  const { verb, figure } = format.outcome(line);
  const bills = `${format.cost(line, "with_bili")} against ${format.cost(line, "estimate_without_bili")} alone`;
  const name = verb === "lost" ? "Lost, estimate*" : "Saved, estimate*";
  return tile(name, figure || "No change", line.with_bili.dollars === null ? "no price is known" : bills, verb);
}

export function smallPrint(line) {
  const models = line.unpriced_models.map((name) => name || "an unnamed model").join(", ");
  const unpriced = ` No price is known for ${models}, so sums of dollars leave that out. Set inputPrice and outputPrice in the config.`;
  const apart = [
    [line.of_which_bilis_own, "request", " for bili's tools and summaries, in the bill"],
    [line.side_requests, "side request", ", not in the bill"],
    [line.classifier_calls, "auto mode classifier call", ", not in the bill"],
  ]
    .filter(([bill]) => bill.requests)
    .map(([bill, noun, where]) => h("span", format.count(bill.requests, noun), where, `: ${format.money(bill)}`));
  return [apart.length > 0 && h("p.small-print.facts", apart), h("p.small-print", ESTIMATE, models && unpriced)];
}

function quotaTiles(windows) {
  const tiles = windows.map(({ plan, name, used_percent: used, reported_at: at, resets_at: resets }) =>
    tile(`${plan}, ${name} quota`, `${used.toFixed(0)}% used`, `at ${format.moment(at)}; resets ${format.moment(resets)}`),
  );
  return tiles.length > 0 && [h("dl.tiles", tiles), h("p.lead", QUOTA)];
}

function row(line, name) {
  const { verb, figure } = format.outcome(line);
  const paid = line.with_bili;
  const usage = [format.whole(paid.requests), format.tokens(paid.input_tokens), cached(line)];
  const bills = [format.cost(line, "with_bili"), format.cost(line, "estimate_without_bili")];
  const cells = [...usage, ...bills].map((text) => h("td", text));
  return h("tr", h("th", { scope: "row" }, name), cells, h("td", { "data-tone": verb }, `${verb} ${figure}`));
}

function table(first, rows) {
  const names = [first, "Requests", "Input", "Cached", "Bill", "Alone*", "Estimate*"];
  const heads = names.map((name) => h("th", { scope: "col" }, name));
  return rows.length > 0 && h("div.table", h("table", h("thead", h("tr", heads)), h("tbody", rows)));
}

function totals({ total, days, conversations, titles, quota, isFiltered }) {
  if (!days.length && isFiltered) return empty("No usage matches the filters");
  if (!days.length) {
    const start = [
      "Start a conversation with ",
      h("code", "bili claude"),
      ", ",
      h("code", "bili codex"),
      " or ",
      h("code", "bili gemini"),
      ".",
    ];
    return empty("No usage yet", start, "It appears here as soon as it sends a request.");
  }
  const tiles = [
    moneyTile(total),
    tile("Bill", format.cost(total, "with_bili"), "at list prices"),
    tile("Requests", format.whole(total.with_bili.requests), "with usage reported"),
    cacheTile(total),
  ];
  const nameOf = ({ id }) => h("a", { href: link(["c", id]) }, format.titleOf({ title: titles[id] }));
  const recent = conversations.map((line) => row(line, nameOf(line)));
  const daily = days.map((line) => row(line, line.day));
  const tables = [table("Recent", recent), table("Day", daily)];
  return h("div", h("dl.tiles", tiles), quotaTiles(quota), tables, smallPrint(total));
}

export class Home {
  title = "All conversations";
  body = h("div");
  scope = h("p.facts");
  node = h("div", h("header.heading", h("div", h("h1", this.title), this.scope)), this.body);

  async refresh() {
    const figures = await ask("savings", filters.chosen());
    sync(this.body, [{ ...figures, isFiltered: filters.areSet() }], totals);
    fill(this.scope, filters.described());
  }
}
