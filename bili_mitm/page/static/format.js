// Figures, in the forms that bili's commands print them.

export const whole = (number) => number.toLocaleString("en-US");
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const ref = (number) => `m${String(number).padStart(5, "0")}`;
export const refs = (first, last) => (first === last ? ref(first) : `${ref(first)}–${ref(last)}`);
export const folder = (path) => path.split("/").findLast(Boolean) ?? "No project";
export const titleOf = (conversation) => conversation.title || "(no title)";
export const share = (part, all) => (all ? `${Math.round((100 * part) / all)}%` : "–");

export function tokens(number) {
  if (number < 1000) return String(number);
  return number < 999_500 ? `${Math.round(number / 1000)}K` : `${(number / 1e6).toFixed(1)}M`;
}

const DOLLARS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const dollars = (amount) => (amount > 0 && amount < 0.005 ? "<$0.01" : DOLLARS.format(amount));

export const money = ({ dollars: amount }) => (amount === null ? "unknown" : dollars(amount));

/** One of the bills in a line of `bili stats`. A plus sign stands for what has no known price. */
export const cost = (line, bill) => money(line[bill]) + (line[bill].dollars !== null && line.unpriced_models.length ? "+" : "");

/** What a line of `bili stats` comes to: a verb, and by how much. */
export function outcome({ estimated_saved_share: part, estimated_saved_dollars: amount }) {
  if (!part) return { verb: "no change", figure: "" };
  const percent = `${(100 * Math.abs(part)).toFixed(Math.abs(part) >= 0.095 ? 0 : 1)}%`;
  return { verb: part > 0 ? "saved" : "lost", figure: amount ? `${dollars(Math.abs(amount))} (${percent})` : percent };
}

const CLOCK = new Intl.DateTimeFormat([], { hour: "numeric", minute: "2-digit" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
const isToday = (seconds) => new Date(seconds * 1000).toDateString() === new Date().toDateString();

export const clock = (seconds) => CLOCK.format(seconds * 1000);
export const day = (seconds) => DAY.format(seconds * 1000);
export const brief = (seconds) => (isToday(seconds) ? clock(seconds) : day(seconds));
export const moment = (seconds) => (isToday(seconds) ? clock(seconds) : `${day(seconds)}, ${clock(seconds)}`);
