// The conversations, by project and agent. A repository's worktrees are one project.

import { ask } from "./api.js";
import { h, link, sync } from "./dom.js";
import * as filters from "./filters.js";
import * as format from "./format.js";

const AT_FIRST = 6; // of each agent in a project
const MORE = 50;
const PROJECTS = 30;

export class List {
  #conversations = null;
  #limits = new Map(); // by group, where the user has asked for more
  #current = null;

  constructor(node) {
    this.node = node;
    [this.filter, , this.rows] = node.children;
    this.filter.addEventListener("input", () => this.#draw());
    node.addEventListener("keydown", (event) => this.#press(event));
  }

  /** Gives the ids of all the conversations. */
  async refresh() {
    const isFirst = !this.#conversations;
    const all = await ask("conversations");
    filters.offer(all);
    this.#conversations = filters.areSet() ? await ask("conversations", filters.chosen()) : all;
    if (isFirst) this.mark(this.#current);
    else this.#draw();
    return new Set(all.map((conversation) => conversation.id));
  }

  mark(current) {
    this.#current = current;
    this.#draw();
    this.rows.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  /** Go to the conversation below or above the current one. */
  step(by) {
    const links = [...this.rows.querySelectorAll("a")];
    links[links.findIndex((node) => node.ariaCurrent) + by]?.click();
  }

  #press(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter" && event.target === this.filter) this.rows.querySelector("a")?.click();
    if (!by || filters.form.contains(event.target)) return;
    event.preventDefault();
    const stops = [this.filter, ...this.rows.querySelectorAll("a, button")];
    stops[stops.indexOf(event.target) + by]?.focus();
  }

  #matching() {
    const words = this.filter.value.toLowerCase().split(/\s+/);
    return this.#conversations.filter(({ id, title, project, repository, agent }) => {
      const text = `${id} ${title} ${project} ${repository} ${agent}`.toLowerCase();
      return words.every((word) => text.includes(word));
    });
  }

  /** The rows of a group's first members and of the current one, and a button for the rest. */
  #some(group, members, least, isCurrent, rowsOf) {
    const limit = this.#limits.get(group) ?? least;
    const shown = members.filter((member, at) => at < limit || isCurrent(member));
    const left = members.length - shown.length;
    return [...shown.flatMap(rowsOf), ...(left ? [{ kind: "more", group, limit, left }] : [])];
  }

  #draw() {
    if (!this.#conversations) return;
    const isCurrent = (conversation) => conversation.id === this.#current;
    const agentRows = ([agent, members]) => [
      { kind: "agent", agent, project: members[0].repository },
      ...this.#some(
        `${agent} ${members[0].repository}`,
        members.toSorted((a, b) => a.subagent - b.subagent),
        AT_FIRST,
        isCurrent,
        (row) => [row],
      ),
    ];
    const projectRows = ([project, members]) => [
      { kind: "project", project },
      ...[...Map.groupBy(members, (row) => row.agent)].flatMap(agentRows),
    ];
    const projects = [...Map.groupBy(this.#matching(), (row) => row.repository)];
    const rows = this.#some("", projects, PROJECTS, ([, members]) => members.some(isCurrent), projectRows);
    const nothing = { kind: this.#conversations.length || filters.areSet() ? "unmatched" : "none" };
    sync(this.rows, rows.length ? rows : [nothing], (row) => this.#row(row));
    for (const node of this.rows.querySelectorAll("a")) {
      node.ariaCurrent = node.dataset.id === this.#current ? "page" : null;
    }
  }

  #row(row) {
    switch (row.kind) {
      case "none":
        return h("p.note", "No conversations yet.");
      case "unmatched":
        return h("p.note", "No conversation matches.");
      case "project":
        return h("h2", { title: row.project }, format.folder(row.project));
      case "agent":
        return h("h3", row.agent);
      case "more":
        return h(
          "button.more",
          { onclick: (event) => this.#extend(row, event.currentTarget) },
          `Show more (${format.count(row.left, row.group ? "conversation" : "project")})`,
        );
    }
    const sizes = row.view_tokens
      ? `${format.tokens(row.history_tokens)} → ${format.tokens(row.view_tokens)}`
      : format.count(row.items, "message");
    const kind = row.subagent ? "subagent" : row.fork_of && "fork";
    const place = row.project !== row.repository && format.folder(row.project);
    const about = [kind, place, sizes].filter(Boolean).join(" · ");
    const facts = h("span.note", h("span", about), h("span", format.brief(row.updated)));
    return h(
      "a",
      { href: link(["c", row.id]), "data-id": row.id, title: row.title },
      h("span.name", format.titleOf(row)),
      facts,
    );
  }

  #extend({ group, limit }, button) {
    button.previousElementSibling.focus();
    this.#limits.set(group, limit + MORE);
    this.#draw();
  }
}
