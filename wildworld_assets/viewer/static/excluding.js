// Excluding and undoing it, what is pending, and the run that applies it.
import {
  address, badge, button, catchUp, counted, dataset, field, fill, link, make, problem, request, sessionPath,
  soft, ticksInWords,
} from "./page.js";

export function exclusionsIn({ session, first_tick: first, last_tick: last }) {
  return dataset.excluded.exclusions.filter((entry) =>
    entry.session === session && entry.first_tick <= (last ?? Infinity) && first <= (entry.last_tick ?? Infinity));
}

export const isPendingIn = (sample) => sample.note === null && exclusionsIn(sample).some((entry) => entry.pending);

// Gives whether it worked, and says in `outcome` why not.
async function change(outcome, path, method, body) {
  fill(outcome);
  try {
    await request(path, { method, body: JSON.stringify(body), headers: { "content-type": "application/json" } });
    await catchUp();
    return true;
  } catch (error) {
    fill(outcome, problem(error.message));
    return false;
  }
}

const placeOf = (span) =>
  link(address(sessionPath(span.session), { tick: span.first_tick }), `${span.session}, ${ticksInWords(span)}`);

function entryList(entries, outcome) {
  return make("ul", { className: "entries" }, entries.map((entry) => {
    const undo = async () => {
      if (!(await change(outcome, `/exclusions/${entry.id}`, "DELETE"))) return;
      fill(outcome, `Undone: ${entry.session}, ${ticksInWords(entry)}, “${entry.note}”.`).focus();
    };
    return make("li", {},
      make("div", {},
        placeOf(entry), " ",
        !entry.problem && (entry.pending ? badge("pending", "pending") : badge("lost", "applied")),
        make("p", {}, entry.note), entry.problem && problem(entry.problem)),
      button("Undo", undo, { ariaLabel: `Undo the exclusion of ${entry.session}, ${ticksInWords(entry)}` }));
  }));
}

// `shown` is a sample or a whole session, and `tickNow` gives the tick at the playhead.
export function excludeForm(signal, shown, tickNow) {
  if (dataset.state.version) return { node: soft(`Version ${dataset.state.version} is frozen, and read-only.`) };
  const tickInput = (id, value, placeholder) => make("input", {
    id, type: "number", min: shown.first_tick, max: shown.last_tick ?? "", value, placeholder, required: Boolean(shown.sample_id),
  });
  const first = tickInput("first-tick", shown.sample_id ? shown.first_tick : "", "start");
  const last = tickInput("last-tick", shown.last_tick ?? "", "end");
  const note = make("input", { id: "note", required: true, maxLength: 2000, placeholder: "Why it is left out", autocomplete: "off" });
  const [submit, entries] = [make("button", { className: "primary" }), make("div")];
  const outcome = make("div", { role: "status", tabIndex: -1 });
  const range = () => ({ first_tick: Number(first.value), last_tick: last.value === "" ? null : Number(last.value) });

  function showRange() {
    const words = ticksInWords(range());
    submit.textContent = `Exclude ${shown.sample_id && words === ticksInWords(shown) ? "this sample" : words}`;
  }

  const mark = (input) => () => {
    input.value = tickNow(input === first ? 1 : -1) ?? input.value;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  };

  async function onsubmit(event) {
    event.preventDefault();
    const entry = { session: shown.session, ...range(), note: note.value };
    if (await change(outcome, "/exclusions", "POST", { ...entry, last_tick: entry.last_tick ?? undefined })) {
      note.value = "";
      for (const input of [first, last, note]) delete input.dataset.typed;
    }
  }

  function oninput({ target }) {
    // So that it outlasts the redraw after a run.
    target.dataset.typed = "";
    showRange();
  }

  const list = () => fill(entries, entryList(exclusionsIn(shown), outcome));
  dataset.addEventListener("exclusions", list, { signal });
  list();
  showRange();
  const node = make("form", { className: "exclude", onsubmit, oninput },
    make("div", { className: "range" },
      field("First tick", first), field("Last tick", last),
      button("Start here", mark(first), { ariaKeyShortcuts: "i" }), button("End here", mark(last), { ariaKeyShortcuts: "o" })),
    field("Note", note), submit, outcome, entries);
  return { node, keys: { i: mark(first), o: mark(last), x: () => note.focus() } };
}

export async function exclusionsView(signal) {
  const [lists, outcome] = [make("div"), make("div", { role: "status", tabIndex: -1 })];

  function draw() {
    const { exclusions, to_restore: toRestore, problem: fault } = dataset.excluded;
    const none = dataset.state.version
      ? `Version ${dataset.state.version} is frozen, and read-only.`
      : "Nothing is excluded. Open a sample or a session to leave it out.";
    fill(lists,
      exclusions.length ? make("section", {}, entryList(exclusions.toReversed(), outcome)) : !fault && soft(none),
      toRestore.length > 0 && make("section", {},
        make("h2", {}, "No longer excluded: the next run judges these again"),
        make("ul", { className: "entries" }, toRestore.map((sample) => make("li", {}, placeOf(sample), sample.note)))));
  }

  dataset.addEventListener("exclusions", draw, { signal });
  draw();
  const node = make("div", {}, make("h1", {}, "Exclusions"),
    !dataset.state.version && soft("These are the entries of exclusions.yaml, newest first. You may edit that file too."), outcome, lists);
  return { node, title: "Exclusions" };
}

export function showPending(bar) {
  const outcome = make("div");
  let drawn, wasRunning;

  function draw() {
    const { run } = dataset.state;
    const { exclusions, to_restore: toRestore, problem: fault } = dataset.excluded;
    const pending = exclusions.filter((entry) => entry.pending).length + toRestore.length;
    const obstacle = fault ?? exclusions.find((entry) => entry.problem)?.problem;
    const now = JSON.stringify([run, pending, obstacle]);
    if (now === drawn) return;
    const notice = (...children) => make("div", { className: "notice" }, children);
    const isRunning = run.state === "running";
    const apply = button("Apply", () => change(outcome, "/run", "POST"), { className: "primary" });
    fill(bar,
      obstacle && problem(obstacle),
      isRunning && notice("Applying: the dataset is being brought up to date. This page will catch up."),
      !isRunning && pending > 0 && notice(link("/exclusions", `${counted(pending, "change")} pending`), "until the next run.", !obstacle && apply),
      wasRunning && run.state === "done" && !pending && notice("Applied. The dataset is up to date."),
      run.state === "failed" && make("details", { className: "notice problem", open: wasRunning },
        make("summary", {}, "The last run from this page had a failure"), make("pre", {}, run.log)),
      outcome);
    [drawn, wasRunning] = [now, isRunning];
  }

  dataset.addEventListener("state", draw);
  draw();
}
