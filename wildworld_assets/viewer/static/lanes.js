// The timeline under the video. A lane has a label, `draw` for its canvas, and `at`, which words its value at a row.
import { exclusionsIn } from "./excluding.js";
import { fill, make, number, reasonLabel, verdict } from "./page.js";

const [KEPT, LOST, UNMATCHED, PENDING, BLUE, ORANGE] = ["#1f8a4c", "#c2571a", "#737b8c", "#8a4fd0", "#3f7fdb", "#d98a1f"];
const [SPAN_PX, KEY_PX, CURVE_PX] = [20, 13, 34];
const FEWEST_ROWS = 30;

function colourOf(text) {
  const hash = [...text].reduce((sum, character) => (sum * 31 + character.codePointAt(0)) % 9973, 7);
  return `oklch(0.52 0.11 ${(hash * 137) % 360})`;
}

const covering = (spans, row) => spans.filter(([first, last]) => first <= row && row <= last);

function drawSpans(pen, view, spans, top, height) {
  for (const [first, last, label, colour = BLUE] of spans) {
    if (last < view.first || first >= view.first + view.rows) continue;
    const left = Math.max(0, view.x(first));
    const width = Math.min(view.width, view.x(last + 1)) - left;
    pen.fillStyle = colour;
    pen.fillRect(left, top, width > 4 ? width - 1 : Math.max(1, width), height);
    if (!label || width < 24) continue;
    pen.save();
    pen.beginPath();
    pen.rect(left, top, width - 4, height);
    pen.clip();
    pen.fillStyle = "#fff";
    pen.fillText(label, left + 4, top + height / 2 + 1);
    pen.restore();
  }
}

// A span is its first row, last row, label and colour.
function spanLane(label, spans, otherwise = "none") {
  return spans.length > 0 && {
    label,
    height: SPAN_PX,
    draw: (pen, view) => drawSpans(pen, view, spans, 0, SPAN_PX),
    at: (row) => [...new Set(covering(spans, row).map((span) => span[2]))].join(", ") || otherwise,
  };
}

function keysLane(label, keys, unknown = []) {
  const entries = Object.entries(keys);
  const height = Math.max(SPAN_PX, entries.length * KEY_PX);
  return entries.length + unknown.length > 0 && {
    label,
    height,
    draw(pen, view) {
      drawSpans(pen, view, unknown.map((span) => [...span, "unknown", UNMATCHED]), 0, height);
      entries.forEach(([key, spans], index) => {
        drawSpans(pen, view, spans.map((span) => [...span, "", `${BLUE}99`]), index * KEY_PX + 1, KEY_PX - 2);
        pen.fillStyle = view.ink;
        pen.fillText(key, 4, (index + 0.5) * KEY_PX + 1);
      });
    },
    at(row) {
      if (covering(unknown, row).length) return "unknown";
      return entries.filter(([, spans]) => covering(spans, row).length).map(([key]) => key).join(", ") || "none";
    },
  };
}

// `curves` has one or two lists of values, by name. Each pixel shows the least and greatest under it, so no spike hides.
function curveLane(label, curves, { limits = [], range = [0], unit = "" } = {}) {
  const entries = Object.entries(curves).filter(([, values]) => values);
  const known = [range, limits, ...entries.map(([, values]) => values)].flat().filter((value) => value !== null);
  const [low, high] = [Math.min, Math.max].map((end) => known.reduce((a, b) => end(a, b)));
  const y = (value) => 2 + ((high - value) / (high - low || 1)) * (CURVE_PX - 5);
  return entries.length > 0 && {
    label,
    height: CURVE_PX,
    draw(pen, view) {
      pen.fillStyle = LOST;
      for (const limit of limits) for (let x = 0; x < view.width; x += 8) pen.fillRect(x, y(limit), 4, 1);
      entries.forEach(([, values], index) => {
        pen.fillStyle = [BLUE, ORANGE][index];
        const step = Math.max(1, Math.floor(view.rows / view.width));
        for (let row = view.first; row < view.first + view.rows; row += step) {
          const some = values.slice(row, row + step).filter((value) => value !== null);
          if (!some.length) continue;
          const [top, bottom] = [y(Math.max(...some)), y(Math.min(...some))];
          pen.fillRect(view.x(row), top, Math.max(1, view.x(row + step) - view.x(row)), bottom - top + 2);
        }
      });
    },
    at: (row) => entries.map(([name, values]) => `${name} ${number(values[row])}${values[row] === null ? "" : unit}`.trim()).join(", "),
  };
}

// The rows of a span of ticks, or null if it has none.
export function rowsOf({ ticks }, { first_tick: first, last_tick: last }) {
  const isInside = (tick) => tick !== null && first <= tick && tick <= (last ?? Infinity);
  const start = ticks.findIndex(isInside);
  return start < 0 ? null : [start, ticks.findLastIndex(isInside)];
}

function lanesOf(timeline, shown) {
  const spans = (rows, label, colour) => rows.map((row) => [row.first_row, row.last_row, label(row), colour(row)]);
  const pending = exclusionsIn(shown).filter((entry) => entry.pending).flatMap((entry) => {
    const rows = rowsOf(timeline, entry);
    return rows ? [[...rows, entry.note, PENDING]] : [];
  });
  // A piece is mostly too short because of another defect, which is drawn over it.
  const defects = timeline.defects.toSorted((a, b) => (b.reason === "duration") - (a.reason === "duration"));
  const verdicts = [
    ...spans(timeline.samples, verdict, (sample) => (sample.kept ? KEPT : LOST)),
    ...timeline.lost.map((span) => [...span, UNMATCHED]),
  ];
  const caption = (segment) => segment.caption ?? "no caption";
  const captions = spanLane("Caption", spans(timeline.segments, caption, (segment) => colourOf(caption(segment))));
  return [
    // A frame with no tick is lost even in the middle of a kept sample.
    !shown.sample_id && { ...spanLane("Verdict", verdicts), at: (row) => covering(verdicts, row).at(-1)?.[2] },
    spanLane("Defects", spans(defects, (defect) => reasonLabel(defect.reason), () => LOST)),
    spanLane("To exclude", pending),
    spanLane("Copies", spans(timeline.copies, (copy) => `${copy.is_copy ? "copy of" : "copied in"} ${copy.other.session}`, () => UNMATCHED)),
    spanLane("Action", timeline.actions.map((span) => [...span, colourOf(span[2])]), "unknown"),
    keysLane("Keys", timeline.keys, timeline.inputs_unknown),
    curveLane("Mouse", { x: timeline.mouse_x, y: timeline.mouse_y }),
    curveLane("Wheel", { "": timeline.wheel }),
    ...Object.entries(timeline.axes).map(([axis, values]) => curveLane(axis, { "": values })),
    curveLane("Reward", { "": timeline.reward }),
    curveLane("Picture change", { "": timeline.motion }),
    curveLane("Luma", { "": timeline.luma }, { limits: timeline.limits.luma, range: [0, 255] }),
    timeline.offset_ms.some(Boolean) &&
      curveLane("Time offset", { "": timeline.offset_ms }, { limits: timeline.limits.offset_ms, unit: " ms" }),
    captions && { ...captions, isLong: true },
  ].filter(Boolean);
}

export class Lanes {
  node = make("div", { className: "lanes" });
  #timeline; #shown; #player; #lanes;
  #first = 0;
  #rows;

  constructor(timeline, shown, player, signal) {
    [this.#timeline, this.#shown, this.#player, this.#rows] = [timeline, shown, player, player.rows];
    const resizing = new ResizeObserver(() => {
      if (this.width !== this.node.clientWidth) this.#draw();
    });
    resizing.observe(this.node);
    signal.addEventListener("abort", () => resizing.disconnect());
    player.addEventListener("move", () => this.#follow());
    this.rebuild();
  }

  rebuild() {
    const scrub = (event) => {
      if (event.type === "pointermove" && !event.buttons) return;
      const { left, width } = event.currentTarget.getBoundingClientRect();
      this.#player.pause();
      this.#player.seek(this.#first + Math.min(this.#rows - 1, Math.max(0, Math.floor(((event.clientX - left) / width) * this.#rows))));
    };
    this.#lanes = lanesOf(this.#timeline, this.#shown).map((lane) => ({ ...lane, canvas: make("canvas"), value: make("dd") }));
    fill(this.node, this.#lanes.map(({ label, height, canvas, value, isLong }) => {
      canvas.style.height = `${height}px`;
      return make("dl", { className: isLong ? "lane long" : "lane" }, make("dt", {}, label),
        make("dd", { className: "track", ariaHidden: "true", onclick: scrub, onpointermove: scrub }, canvas), value);
    }));
    this.#draw();
  }

  // Over 1 shows more frames.
  zoom(factor) {
    this.#rows = Math.min(this.#player.rows, Math.max(FEWEST_ROWS, Math.round(this.#rows * factor)));
    this.#moveTo(this.#player.row - Math.floor(this.#rows / 2));
  }

  #moveTo(first) {
    this.#first = Math.max(0, Math.min(this.#player.rows - this.#rows, first));
    this.#draw();
  }

  #draw() {
    this.width = this.node.clientWidth;
    const width = this.#lanes[0].canvas.clientWidth;
    const x = (row) => ((row - this.#first) / this.#rows) * width;
    const view = { first: this.#first, rows: this.#rows, width, x, ink: getComputedStyle(this.node).color };
    for (const { canvas, height, draw } of width ? this.#lanes : []) {
      const pen = Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio }).getContext("2d");
      pen.scale(devicePixelRatio, devicePixelRatio);
      draw(Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" }), view);
    }
    this.#follow();
  }

  #follow() {
    const { row, shown } = this.#player;
    if (row < this.#first || row >= this.#first + this.#rows) return this.#moveTo(row - Math.floor(this.#rows / 10));
    this.node.style.setProperty("--playhead", (row + 0.5 - this.#first) / this.#rows);
    for (const { at, value } of shown === null ? [] : this.#lanes) value.textContent = at(shown);
  }
}
