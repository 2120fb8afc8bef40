// The filters by project, agent and date. They apply to the list, to searches of all conversations and to the savings.

import { h, sync } from "./dom.js";
import * as format from "./format.js";

export const form = document.querySelector("#filters");

/** The ones that are set, as the proxy takes them. */
export const chosen = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
export const areSet = () => Object.keys(chosen()).length > 0;

/** A sentence for a page that they narrow. */
export function described() {
  const { project, agent, since, until } = chosen();
  const words = [project && format.folder(project), agent, since && `from ${since}`, until && `to ${until}`];
  return areSet() ? `Only ${words.filter(Boolean).join(", ")}.` : "";
}

/** Offer the projects and agents of these conversations. A choice stays on offer after its last one is forgotten. */
export function offer(conversations) {
  const menus = [
    [form.elements.project, "repository", "All projects", format.folder],
    [form.elements.agent, "agent", "All agents", String],
  ];
  for (const [menu, field, all, nameOf] of menus) {
    const values = [...new Set(["", menu.value, ...conversations.map((row) => row[field])])].sort();
    const isClear = (value) => values.filter((other) => nameOf(other) === nameOf(value)).length === 1;
    sync(menu, values, (value) => h("option", { value }, !value ? all : isClear(value) ? nameOf(value) : value));
  }
}
