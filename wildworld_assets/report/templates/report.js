// Everything from a capture or a model enters the page through textContent, never as markup.
const { sessions, limits } = JSON.parse(document.getElementById("data").textContent);
const PAGE = 25;
const [table, search, more, count] = ["sessions", "search", "more", "count"].map((id) => document.getElementById(id));
const waiting = new Map();
let order = { column: "name", sign: 1 };
let shown = PAGE;

function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null));
  return node;
}
const percent = (share) => (share === null ? "" : `${(share * 100).toFixed(1)}%`);
const place = (from, to) => `left:${from * 100}%;width:${(to - from) * 100}%`;

function band(title, bands, low, high, rules) {
  const height = (value) => Math.min(100, Math.max(0, (100 * (value - low)) / (high - low)));
  const width = 1 / Math.min(240, bands.length);
  const bars = bands.map(([start, least, most]) =>
    make("b", {
      title: `${least} to ${most}`,
      style: `${place(start, start + Math.min(width, 0.02))};bottom:${height(least)}%;height:${height(most) - height(least)}%`,
    }));
  const lines = rules.map((rule) => make("u", { style: `bottom:${height(rule)}%` }, String(rule)));
  return [make("h4", {}, title), make("div", { className: "band" }, ...bars, ...lines)];
}

function card(sample) {
  const kept = !sample.reasons.length;
  const segments = sample.segments.map(([tick, caption]) => make("li", {}, `tick ${tick}: ${caption ?? "no caption"}`));
  if (sample.more_segments) segments.push(make("li", {}, `and ${sample.more_segments} more`));
  return make("article", { className: kept ? "kept" : "rejected" },
    sample.thumbnail && make("img", { src: `data:image/jpeg;base64,${sample.thumbnail}`, alt: `Near tick ${sample.moment}` }),
    make("div", {},
      make("strong", {}, kept ? "kept" : sample.reasons.join(", ")),
      ...sample.defects.map(([reason, first, last, message]) =>
        make("div", { className: "defect" }, `${reason} at ${first === last ? `tick ${first}` : `ticks ${first} to ${last}`}: ${message}`)),
      make("p", {}, `${sample.sample_id} · ticks ${sample.first_tick} to ${sample.last_tick} · ${sample.frames} frames`),
      make("div", {}, sample.note ?? sample.caption ?? ""),
      segments.length ? make("details", {}, make("summary", {}, "Segments"), make("ul", {}, ...segments)) : null));
}

function details(session, page) {
  const cards = page.samples.map(card);
  const spans = page.samples.map((sample, index) =>
    make("b", {
      className: sample.reasons.length ? "lost" : "good",
      style: place(...sample.span),
      title: `${sample.sample_id}: ${sample.reasons.join(", ") || "kept"}`,
      onclick: () => cards[index].scrollIntoView({ behavior: "smooth", block: "center" }),
    }));
  const { alignment, filters } = limits;
  const window = [-alignment.max_lag_ms, alignment.max_lead_ms];
  return [
    ...session.warnings.map((warning) => make("p", { className: "warning" }, warning)),
    ...session.findings.map((finding) => make("p", {}, finding)),
    make("h4", {}, "Kept and rejected, along the video"),
    make("div", { className: "timeline" }, ...spans),
    ...band("Offset of the picture from its tick, in ms", page.offset_ms, window[0] - 10, window[1] + 14, window),
    ...band("Mean luma", page.luma, 0, 290, [filters.min_luma, filters.max_luma]),
    make("div", { className: "cards" }, ...cards),
    make("p", {}, page.unlisted ? `${page.unlisted} shorter samples are not listed.` : ""),
  ];
}

// A script, since a page opened from disk may not fetch.
function showSession(key, page) {
  waiting.get(key)?.(page);
}

function toggle(session, row) {
  if (row.nextSibling?.className === "open") return row.nextSibling.remove();
  const cell = make("td", { colSpan: 7 }, "Loading…");
  row.after(make("tr", { className: "open" }, cell));
  waiting.set(session.key, (page) => cell.replaceChildren(...details(session, page)));
  const onerror = () => cell.replaceChildren("The folder sessions/ must be beside this page.");
  document.head.append(make("script", { src: `sessions/${session.key}.js`, onerror }));
}

function render() {
  const query = search.value.toLowerCase();
  const found = sessions.filter((session) => [session.name, ...session.warnings].join(" ").toLowerCase().includes(query));
  const value = (session) => (order.column === "warnings" ? session.warnings.length : session[order.column]);
  found.sort((a, b) => order.sign * ((value(a) > value(b)) - (value(a) < value(b))));
  table.tBodies[0].replaceChildren(...found.slice(0, shown).map((session) => {
    const cells = [session.split, session.frames.toLocaleString("en"), percent(session.match_rate), percent(session.kept_share),
      session.main_loss ?? "", session.warnings.length ? `${session.warnings.length} ⚠` : ""];
    const row = make("tr", { onclick: () => toggle(session, row) },
      make("td", {}, make("button", {}, session.name)), ...cells.map((cell) => make("td", {}, cell)));
    return row;
  }));
  more.hidden = found.length <= shown;
  count.textContent = `${Math.min(shown, found.length)} of ${found.length.toLocaleString("en")}`;
}

for (const button of table.tHead.querySelectorAll("button")) {
  button.onclick = () => {
    order = { column: button.value, sign: order.column === button.value ? -order.sign : 1 };
    render();
  };
}
search.oninput = render;
more.onclick = () => {
  shown *= 4;
  render();
};
render();
