// Watching a sample or a whole session.
import { excludeForm } from "./excluding.js";
import { Lanes, rowsOf } from "./lanes.js";
import {
  address, badge, button, counted, currentQuery, dataset, fill, json, link, make, number, problem, reasonLabel,
  request, samplePath, select, sentence, sessionPath, soft, ticksInWords, verdict,
} from "./page.js";
import { Player } from "./player.js";

const SPEEDS = [0.25, 0.5, 1, 2, 4];
const MOST_DRIFT_S = 0.25;
const REMEMBER_AFTER_MS = 300;
const KEYS_HELP = "Space plays. ← and → step a frame, or a second with Shift. [ and ] go to the segment before and after. " +
  "+ and - zoom. D shows depth and S skeletons. I and O mark a range, and X goes to its note.";

const timelinePath = ({ session, sample_id: id, first_tick, last_tick }, isPart = id) =>
  address(`${sessionPath(session)}/timeline`, isPart ? { first_tick, last_tick } : {});

// The first row at or after the address's tick or frame.
function askedRow({ ticks, frames }, query) {
  const [values, asked] = "frame" in query ? [frames, Number(query.frame)] : [ticks, Number(query.tick)];
  if (Number.isNaN(asked)) return 0;
  const row = values.findIndex((value) => value !== null && value >= asked);
  return row < 0 ? values.length - 1 : row;
}

const momentOf = ({ ticks, frames }, row) => (ticks[row] === null ? { frame: frames[row] } : { tick: ticks[row] });

function position(timeline, row) {
  const tick = timeline.ticks[row];
  return `${tick === null ? "no tick" : `tick ${tick}`}, frame ${timeline.frames[row]}, ${(row / timeline.fps).toFixed(2)} s`;
}

// The other side of a copy, kept at the same share of their common stretch.
async function companion(copy, timeline, leader, signal) {
  const other = await json(timelinePath(copy.other, true), { signal });
  const [first, last] = [copy.first_tick, copy.last_tick];
  const rowNow = () => {
    const tick = timeline.ticks.findLast((tick, row) => tick !== null && row <= leader.row) ?? -1;
    if (tick < first || tick > last) return null;
    const share = (tick - first) / (last - first || 1);
    return askedRow(other, { tick: Math.round(copy.other.first_tick + share * (copy.other.last_tick - copy.other.first_tick)) });
  };
  const follower = new Player(other, { row: rowNow() ?? 0, signal });
  const [place, caption] = [link(""), make("figcaption")];
  const node = make("figure", {}, follower.node, caption);
  follower.node.inert = true;
  const follow = () => {
    const row = rowNow();
    node.classList.toggle("apart", row === null);
    follower.setSpeed(leader.speed);
    if (row === null || !leader.isPlaying) follower.pause();
    if (row === null) return;
    if (Math.abs(row - follower.row) > (leader.isPlaying ? MOST_DRIFT_S * other.fps : 0)) follower.seek(row);
    if (leader.isPlaying && !follower.isPlaying && follower.row < follower.rows - 1) follower.play();
  };
  leader.addEventListener("move", follow, { signal });
  follower.addEventListener("move", () => {
    if (follower.shown === null) return;
    place.textContent = `${other.session}, tick ${other.ticks[follower.shown]}`;
    place.href = address(sessionPath(other.session), momentOf(other, follower.shown));
  });
  fill(caption, copy.is_copy ? "The original: " : "Its copy: ", place);
  follow();
  return node;
}

function listing(title, items, { open = false } = {}) {
  return items.length > 0 && make("details", { open }, make("summary", {}, `${title} (${number(items.length)})`),
    make("ul", { className: "moments" }, items.map((item) => make("li", {}, item))));
}

function measuresOf(sample) {
  const known = Object.entries(dataset.choices.measures).filter(([column]) => sample[column] !== null);
  return make("details", {}, make("summary", {}, "Measures"), make("dl", { className: "measures" },
    known.map(([column, label]) => [make("dt", {}, label), make("dd", {}, number(sample[column]))])));
}

function listenToKeys(keys, signal) {
  addEventListener("keydown", (event) => {
    const { target, key } = event;
    const isTyping = target.matches("select, input:not([type=range], [type=checkbox])");
    if (isTyping && key === "Escape") return document.querySelector("main").focus({ preventScroll: true });
    const isItsOwn = isTyping || (key === " " && target.matches("button, summary, [type=checkbox]"));
    const action = keys[key.length === 1 ? key.toLowerCase() : key];
    if (!action || isItsOwn || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  }, { signal });
}

// The buttons under the video, and their keys.
function transport(timeline, player, lanes, look) {
  const goTo = (row) => {
    player.pause();
    player.seek(row);
  };
  const step = (way) => (event) => goTo(player.row + way * (event.shiftKey ? Math.round(timeline.fps) : 1));
  const edges = [timeline.segments, timeline.samples, timeline.defects].flat().map((span) => span.first_row).sort((a, b) => a - b);
  const toggle = (name, label) => {
    const box = make("input", { type: "checkbox", checked: look[name], disabled: !timeline[`has_${name}`] });
    box.onchange = () => player.setLook({ ...Object.assign(look, { [name]: box.checked }) });
    return make("label", {}, box, box.disabled ? `No ${label.toLowerCase()}` : label);
  };
  const [depth, skeletons] = [toggle("depth", "Depth"), toggle("skeletons", "Skeletons")];
  const keys = {
    " ": () => player.toggle(),
    ArrowLeft: step(-1),
    ArrowRight: step(1),
    "[": () => goTo(edges.findLast((row) => row < player.row) ?? 0),
    "]": () => goTo(edges.find((row) => row > player.row) ?? player.rows - 1),
    "+": () => lanes.zoom(1 / 2),
    "=": () => lanes.zoom(1 / 2),
    "-": () => lanes.zoom(2),
    d: () => depth.control.click(),
    s: () => skeletons.control.click(),
  };
  const keyButton = (sign, ariaLabel, key) => button(sign, keys[key], { ariaLabel, title: ariaLabel });
  const play = button("Play", keys[" "], { id: "play", className: "primary" });
  const slider = make("input", { id: "slider", type: "range", max: player.rows - 1, ariaLabel: "Frame" });
  slider.oninput = () => goTo(slider.valueAsNumber);
  const speed = select(SPEEDS.map((value) => [value, `${value}×`]), { ariaLabel: "Speed" });
  Object.assign(speed, { value: 1, onchange: () => player.setSpeed(Number(speed.value)) });
  const where = make("span", { id: "position" });
  const show = () => {
    play.textContent = player.isPlaying ? "Pause" : "Play";
    Object.assign(slider, { value: player.row, ariaValueText: position(timeline, player.row) });
    if (player.shown !== null) where.textContent = position(timeline, player.shown);
  };
  player.addEventListener("move", show);
  show();
  const node = make("div", { className: "transport" }, slider, play,
    keyButton("⇤", "Previous segment", "["), keyButton("←", "Previous frame", "ArrowLeft"),
    keyButton("→", "Next frame", "ArrowRight"), keyButton("⇥", "Next segment", "]"), speed, where, depth, skeletons,
    make("span", {}, keyButton("−", "Zoom the timeline out", "-"), " ", keyButton("+", "Zoom the timeline in", "+")));
  return { node, keys, goTo };
}

// `shown` is a sample, or a session with all its ticks.
async function watch(signal, shown) {
  const read = async () => (await request(timelinePath(shown), { signal })).text();
  const text = await read();
  const [timeline, query, path] = [JSON.parse(text), currentQuery(), location.pathname];
  const { session, sample_id: sampleId } = shown;
  const look = Object.fromEntries(["depth", "skeletons"].map((name) => [name, name in query && timeline[`has_${name}`]]));
  const player = new Player(timeline, { row: askedRow(timeline, query), look: { ...look }, signal });
  const lanes = new Lanes(timeline, shown, player, signal);
  const controls = transport(timeline, player, lanes, look);
  // A frame with no tick stands for the nearest one inside the range.
  const tickNow = (way) => (way > 0 ? timeline.ticks.slice(player.row) : timeline.ticks.slice(0, player.row + 1).reverse())
    .find((tick) => tick !== null);
  const excluding = excludeForm(signal, shown, tickNow);
  listenToKeys({ ...controls.keys, ...excluding.keys }, signal);
  dataset.addEventListener("exclusions", () => lanes.rebuild(), { signal });

  const addressOf = (row, more = {}) => address(path, { ...(row && momentOf(timeline, row)), ...look, copy: query.copy, ...more });
  const [alike, inSession] = [link("", "Moments that look like this"), link("", "This moment in its session")];
  const rememberMoment = () => {
    if (!signal.aborted && location.pathname === path) history.replaceState(history.state, "", addressOf(player.row));
  };
  let timer;
  const onMove = () => {
    if (player.isPlaying) return;
    alike.href = address("/", { like: `${session}:${tickNow(1) ?? tickNow(-1)}` });
    inSession.href = address(sessionPath(session), momentOf(timeline, player.row));
    clearTimeout(timer);
    timer = setTimeout(rememberMoment, REMEMBER_AFTER_MS);
  };
  player.addEventListener("move", onMove);
  onMove();
  // Before a link is followed, so that Back returns to this very frame.
  addEventListener("click", ({ target }) => target.closest("a") && rememberMoment(), { capture: true, signal });

  const screens = make("div", { className: "screens" }, make("figure", {}, player.node));
  const copy = "copy" in query ? timeline.copies[query.copy] : sampleId && timeline.copies.find((found) => found.is_copy);
  if (copy) {
    companion(copy, timeline, player, signal).catch((error) => problem(error.message)).then((node) => screens.append(node));
  }

  const jump = (row, label) => make("a", {
    href: address(path, momentOf(timeline, row)),
    onclick(event) {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      controls.goTo(row);
      screens.scrollIntoView({ block: "nearest" });
    },
  }, label);
  const at = (span) => jump(span.first_row, sentence(ticksInWords(span)));
  const about = sampleId
    ? [badge(shown.kept ? "kept" : "lost", verdict(shown)), soft(`${sentence(ticksInWords(shown))}, ${counted(shown.frames, "frame")}, ${shown.split} split`)]
    : soft(`${counted(player.rows, "frame")}, ${timeline.split} split`);
  const node = make("div", { className: "watch" },
    make("div", { className: "title" }, make("h1", {}, sampleId ?? session), about),
    make("div", { className: "stage" }, screens, controls.node, lanes.node),
    make("aside", {},
      make("section", {},
        shown.note && make("p", {}, `Excluded: ${shown.note}`),
        shown.caption && make("p", {}, shown.caption),
        !sampleId && [
          timeline.warnings.map((warning) => make("p", { className: "notice" }, warning)), timeline.findings.map((finding) => soft(sentence(finding)))],
        listing("Defects", timeline.defects.map((defect) =>
          [at(defect), ": ", make("strong", {}, reasonLabel(defect.reason)), soft(defect.message)]), { open: Boolean(sampleId) }),
        listing("Copies", timeline.copies.map((found, index) => [
          `${sentence(ticksInWords(found))}: ${found.is_copy ? "a copy of" : "copied in"} ${found.other.session}, ${ticksInWords(found.other)}. `,
          link(addressOf(rowsOf(timeline, found)[0], { copy: String(index) }), "Side by side")]), { open: true }),
        make("p", { className: "links" }, sampleId ? inSession : link(address("/", { session }), "Its samples"), alike,
          sampleId && make("a", { href: `/api${samplePath(sampleId)}/video.mp4`, download: `${sampleId}.mp4` }, "Download"))),
      make("section", {}, make("h2", {}, "Exclude"), excluding.node),
      make("section", {},
        sampleId ? measuresOf(shown) : listing("Samples", timeline.samples.map((sample) =>
          [at(sample), ": ", link(samplePath(sample.sample_id), verdict(sample))])),
        listing("Frames with no tick", timeline.lost.map(([first, last, why]) =>
          [jump(first, `${counted(last - first + 1, "frame")} from ${number(timeline.frames[first])}`), `: ${why}`])),
        listing("Segments", timeline.segments.map((segment) => [at(segment), soft(segment.caption ?? "No caption.")])),
        make("details", {}, make("summary", {}, "Keyboard"), soft(KEYS_HELP)))));
  return { node, title: sampleId ?? session, rememberMoment, isCurrent: async () => (await read()) === text };
}

export const sessionView = (signal, session) => watch(signal, { session, first_tick: 0, last_tick: null });

export async function sampleView(signal, id) {
  const sample = await json(samplePath(id), { signal }).catch((error) => {
    const [, session, tick] = /^(.+)-(\d+)$/.exec(id) ?? [];
    if (dataset.choices.sessions.includes(session)) {
      error.instead = link(address(sessionPath(session), { tick: Number(tick) }), "Watch that place in its session");
    }
    throw error;
  });
  return watch(signal, sample);
}
