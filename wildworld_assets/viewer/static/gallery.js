// Finding samples.
import { isPendingIn } from "./excluding.js";
import {
  address, badge, counted, currentQuery, dataset, field, fill, json, link, make, number, pager, problem, queryForm,
  samplePath, select, soft, verdict,
} from "./page.js";

const PAGE = 48;
const HOVER_DELAY_MS = 120;
// Filters that links bring, and that the form has no field for.
const OTHER_FILTERS = {
  like: "Looks like", game: "Game", mode: "Mode", stage: "Stage", action_id: "Action", monster: "Monster", weapon: "Weapon",
};

function card(sample, sortedBy) {
  const media = (file) =>
    address(`/api${samplePath(sample.sample_id)}/${file}`, { tick: sample.tick, revision: dataset.state.revision });
  const picture = make("img", { loading: "lazy", alt: "", src: media("picture.jpg") });
  const screen = make("div", { className: "screen" }, picture);
  const fail = () => screen.querySelector("p") ?? screen.append(make("p", {}, "No video. Open it to see why."));
  picture.onerror = fail;
  let timer, video;
  const start = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      video ??= screen.appendChild(make("video", {
        muted: true, loop: true, autoplay: true, playsInline: true, ariaHidden: "true", tabIndex: -1, onerror: fail,
        src: media("glimpse.mp4"),
      }));
    }, HOVER_DELAY_MS);
  };
  const stop = () => {
    clearTimeout(timer);
    // Only this makes the browser give up its request.
    video?.removeAttribute("src");
    video?.load();
    video?.remove();
    video = null;
  };
  const measure = sortedBy !== "frames" && dataset.choices.measures[sortedBy];
  const href = address(samplePath(sample.sample_id), { tick: sample.tick });
  return make("a", { className: "card", href, onmouseenter: start, onfocus: start, onmouseleave: stop, onblur: stop, sample, stop },
    screen,
    make("strong", {}, sample.sample_id),
    make("div", {},
      badge(sample.kept ? "kept" : "lost", verdict(sample)), badge("pending", "exclusion pending"),
      make("span", { className: "soft" }, `${counted(sample.frames, "frame")}, ${sample.split}`)),
    measure && make("div", {}, `${measure}: ${number(sample[sortedBy])}`),
    "score" in sample && make("div", {}, `Likeness ${sample.score.toFixed(3)} at tick ${number(sample.tick)}`),
    make("p", { className: "soft caption" }, sample.note ?? sample.caption));
}

function searchForm(signal) {
  const text = (name, placeholder) => make("input", { type: "search", name, placeholder, autocomplete: "off" });
  const session = text("session", "Any");
  session.setAttribute("list", "session-names");
  return queryForm(signal,
    make("div", { className: "fields" },
      make("div", { className: "widest" }, field("Search", text("q", "Id, caption, action, key or reason"))),
      field("Session", session),
      field("Split", select([["", "Any"], ["train", "train"], ["test", "test"]], { name: "split" })),
      field("Verdict", select([["", "Any"], ["true", "kept"], ["false", "rejected"]], { name: "kept" })),
      field("Reason", select([], { name: "reason" })),
      field("Sort by", select([], { name: "sort" }))),
    make("details", {}, make("summary", {}, "By picture, condition, action or key"),
      make("div", { className: "fields" },
        make("div", { className: "widest" }, field("What the picture shows", text("picture", "a dark corridor"))),
        make("div", { className: "widest" }, field("Condition, as in the loader", text("where", "motion > 0.5 AND frames > 100"))),
        field("Action", select([], { name: "action" })),
        field("Key", select([], { name: "key" })),
        make("button", {}, "Find"))),
    make("datalist", { id: "session-names" }));
}

function offerChoices(form, query) {
  const { reasons, actions, keys, sessions, measures } = dataset.choices;
  const withCount = ([value, count, label = value]) => [value, `${label} (${number(count)})`];
  const orders = Object.entries(measures).flatMap(([column, label]) =>
    [[`-${column}`, `${label}: greatest first`], [column, `${label}: least first`]]);
  const offers = { reason: reasons.map(withCount), action: actions.map(withCount), key: keys.map(withCount), sort: orders };
  for (const [name, options] of Object.entries(offers)) {
    const asked = query[name] ?? "";
    const all = [["", name === "sort" ? "Usual order" : "Any"], ...options];
    if (!all.some(([value]) => value === asked)) all.push([asked, asked]);
    fill(form.elements[name], [...select(all).options]).value = asked;
  }
  const names = form.querySelector("datalist");
  if (names.sessions !== sessions) fill(names, sessions.map((value) => make("option", { value }))).sessions = sessions;
}

export async function galleryView(signal) {
  const form = searchForm(signal);
  const status = make("div", { className: "found", role: "status" });
  const [cards, pages] = [make("div", { className: "cards" }), make("div")];
  let searching;

  function markPending() {
    for (const node of cards.children) node.querySelector(".pending").hidden = !isPendingIn(node.sample);
  }

  // A browser has six connections, and the next view must not wait for these pictures.
  function dropRequests() {
    searching?.abort();
    for (const node of cards.children) node.stop();
    for (const picture of cards.querySelectorAll("img")) if (!picture.complete) picture.removeAttribute("src");
  }

  async function update() {
    dropRequests();
    const query = currentQuery();
    const mine = (searching = new AbortController());
    offerChoices(form, query);
    form.show(query);
    if (query.where || query.picture || query.action || query.key) form.querySelector("details").open = true;
    const chips = Object.entries(OTHER_FILTERS).filter(([name]) => query[name]).map(([name, label]) =>
      make("a", { className: "chip", href: address("/", { ...query, [name]: null, offset: null }), ariaLabel: `Remove the filter ${label}` },
        `${label} ${query[name]} ×`));
    const clear = Object.keys(query).some((name) => name !== "offset") && link("/", "Show all");
    cards.ariaBusy = "true";
    if (query.picture) fill(status, "Searching the pictures. The first search loads the model.");
    try {
      const found = await json(address("/samples", { ...query, limit: PAGE }), { signal: mine.signal });
      const count = found.total ? `${counted(found.total, "sample")}, ${number(found.kept)} kept` : "No sample matches.";
      fill(status, make("strong", {}, count), chips, clear);
      fill(cards, found.samples.map((sample) => card(sample, query.sort?.replace(/^-/, ""))));
      fill(pages, pager(found.total, PAGE), query.where && soft("The loader's own columns are known only for kept samples."));
      markPending();
    } catch (error) {
      if (mine.signal.aborted) return;
      fill(status, problem(error.message), chips, clear);
      [cards, pages].forEach((node) => fill(node));
    }
    cards.ariaBusy = "false";
  }

  signal.addEventListener("abort", dropRequests);
  dataset.addEventListener("exclusions", markPending, { signal });
  const node = make("div", {}, make("h1", { className: "unseen" }, "Samples"), form, status, cards, pages);
  return { node, title: "Samples", update };
}
