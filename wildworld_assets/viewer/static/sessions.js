// The table of sessions.
import {
  address, counted, currentQuery, field, fill, json, link, make, number, pager, problem, queryForm, reasonLabel, select,
  sessionPath,
} from "./page.js";

const PAGE = 100;
const percent = (share) => `${(share * 100).toFixed(1)}%`;
const COLUMNS = [
  ["name", "Session", (name) => link(sessionPath(name), name)],
  ["split", "Split", String],
  ["frames", "Recorded frames", number],
  ["matched_share", "Matched, of recorded", percent],
  ["kept_share", "Kept, of recorded", percent],
  ["main_loss", "Main defect", (reason, row) => (reason ? link(address("/", { session: row.name, reason }), reasonLabel(reason)) : "none")],
  ["warnings", "Warnings", (warnings) => number(warnings.length)],
];

export async function sessionsView(signal) {
  const orders = COLUMNS.flatMap(([column, label]) => [
    [column === "name" ? "" : column, `${label}: rising`], [`-${column}`, `${label}: falling`]]);
  const form = queryForm(signal, make("div", { className: "fields" },
    make("div", { className: "widest" }, field("Search", make("input", { type: "search", name: "q", placeholder: "Name or warning" }))),
    field("Sort by", select(orders, { name: "sort" }))));
  const [status, results] = [make("div", { className: "found", role: "status" }), make("div")];
  let latest;

  function row(session) {
    return make("tr", {}, COLUMNS.map(([column, label, show]) => {
      const cell = make("td", {}, show(session[column], session));
      cell.dataset.label = label;
      return cell;
    }));
  }

  async function update() {
    const query = (latest = currentQuery());
    form.show(query);
    const found = await json(address("/sessions", { ...query, limit: PAGE }), { signal }).catch((error) => error);
    if (query !== latest) return;
    const hasFailed = found instanceof Error;
    fill(status, hasFailed ? problem(found.message) : make("strong", {}, counted(found.total, "session")));
    fill(results, !hasFailed && [
      make("table", { className: "sessions" },
        make("thead", {}, make("tr", {}, COLUMNS.map(([, label]) => make("th", {}, label)))),
        make("tbody", {}, found.sessions.map(row))),
      pager(found.total, PAGE)]);
  }

  const node = make("div", {}, make("h1", { className: "unseen" }, "Sessions"), form, status, results);
  return { node, title: "Sessions", update };
}
