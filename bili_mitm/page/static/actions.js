// Compact, export and forget. Each asks first, in a dialog.

import { ask } from "./api.js";
import { failure, fill, h, link, load } from "./dom.js";
import * as format from "./format.js";

/** `act` gets the form's fields. The dialog closes when it has succeeded, unless it returns something to show. */
function dialog(title, body, { verb, danger = false, act, failed = () => {} }) {
  const problem = h("div");
  const cancel = h("button", { type: "button", autofocus: danger, onclick: () => node.close() }, "Cancel");
  const confirm = h(danger ? "button.danger" : "button.primary", verb);
  const form = h("form", { onsubmit: submit }, h("h2", title), body, problem, h("footer", cancel, confirm));
  const node = h("dialog", { "aria-label": title, onclose: () => node.remove() }, form);
  async function submit(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    fill(problem, h("p.waiting", "Working…"));
    try {
      const said = await act(Object.fromEntries(new FormData(form)));
      if (said) fill(form, h("h2", title), said, h("footer", fill(cancel, "Close")));
      else node.close();
    } catch (error) {
      fill(problem, failure(error));
      failed();
    }
    form.ariaBusy = null;
  }
  document.body.append(node);
  node.showModal();
}

export function compact(conversation, done) {
  const body = [
    h(
      "p",
      "On its next request, bili asks the model to summarise all but the newest messages. That costs one request. The originals stay.",
    ),
    h(
      "label.field",
      "What the summary should take care to keep (optional)",
      h("textarea", { name: "instructions", rows: 3, maxlength: 10_000 }),
    ),
  ];
  const act = ({ instructions }) =>
    ask("compact", { conversation, instructions: instructions.toWellFormed() }).then(done);
  dialog("Compact this conversation", body, { verb: "Compact", act });
}

const EXPORTS = {
  view: { form: "markdown", ending: ".md", words: ["Markdown, the view", "The live messages, and every block"] },
  full: {
    form: "markdown",
    full: true,
    ending: "-full.md",
    words: ["Markdown, in full", "Every original, with subagents"],
  },
  json: { form: "json", full: true, ending: ".json", words: ["JSON, in full", "With each message's exact bytes"] },
  capsule: { form: "capsule", ending: ".capsule.json", words: ["Capsule", "For bili import on another machine"] },
};

export function download(conversation) {
  const choices = Object.entries(EXPORTS).map(([value, { words }], at) =>
    h(
      "label.choice",
      h("input", { type: "radio", name: "kind", value, checked: at === 0 }),
      h("b", words[0]),
      h("span.note", words[1]),
    ),
  );
  async function act({ kind }) {
    const { form, full, ending } = EXPORTS[kind];
    const { text } = await ask("export", { conversation, form, full });
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    h("a", { href, download: `bili-${conversation}${ending}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  dialog("Export this conversation", [choices, h("p.note", "The file holds all that was said, any keys included.")], {
    verb: "Download",
    act,
  });
}

const named = (title, ...notes) => h("li", h("b", format.titleOf({ title })), h("span.note", notes));

function lossList({ losses, spared, leftovers }) {
  const whyKept = ({ kept, heirs }) => `${format.count(kept, "message")} kept for ${heirs.join(", ")}, which continues it`;
  const isWhole = (loss) => !loss.deleted && loss.heirs.length > 0;
  const going = losses
    .filter((loss) => !isWhole(loss))
    .map((loss) => {
      const deleted = `${loss.conversation} · ${format.count(loss.deleted, "message")}`;
      return named(loss.title, deleted, loss.heirs.length > 0 && `; ${whyKept(loss)}`);
    });
  const staying = [
    ...losses.filter(isWhole).map((loss) => named(loss.title, `${loss.conversation} · ${whyKept(loss)}`)),
    ...Object.entries(spared).map(([id, title]) => named(title, `${id} · a subagent of another conversation too`)),
  ];
  return [
    going.length > 0 && [h("p", "This deletes, for good:"), h("ul.losses", going)],
    staying.length > 0 && [h("p", "This stays, and search still finds it:"), h("ul.losses.staying", staying)],
    leftovers !== "" && h("p.note", leftovers),
  ];
}

export function forget(conversation) {
  const losses = h("div.plan");
  let seal = null;
  const plan = () =>
    load(losses, async () => {
      seal = null;
      const found = await ask("losses", { conversation });
      seal = found.seal;
      return lossList(found);
    });
  async function act() {
    if (!seal) throw new Error("Nothing was deleted, as the list above has not loaded.");
    const { warning } = await ask("forget", { conversation, seal });
    location.replace(link([]));
    return warning && h("p", `Forgotten: ${warning}`);
  }
  const after = h("p.note", "The agent's own log stays, and an agent that resumes the conversation sends it again.");
  dialog("Forget this conversation", [losses, after], {
    verb: "Delete",
    danger: true,
    act,
    failed: plan,
  });
  plan();
}
