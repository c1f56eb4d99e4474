// Addresses and history. A view is an async function that gives { node, title } and may give `update`, which then
// takes each change of the query and of the dataset, or `isCurrent`, which spares it a needless redraw.
import { exclusionsView, showPending } from "./excluding.js";
import { galleryView } from "./gallery.js";
import { catchUp, dataset, link, make, problem, request } from "./page.js";
import { sessionsView } from "./sessions.js";
import { sampleView, sessionView } from "./watch.js";

const POLL_MS = 2000;
const main = document.querySelector("main");

async function statisticsView(signal) {
  // The server renders it from the template of report.html, which escapes all text.
  const innerHTML = await (await request("/statistics.html", { signal })).text();
  return { node: make("div", { innerHTML }), title: "Statistics" };
}

const VIEWS = [
  [/^\/$/, galleryView],
  [/^\/samples\/([^/]+)$/, sampleView],
  [/^\/sessions$/, sessionsView],
  [/^\/sessions\/([^/]+)$/, sessionView],
  [/^\/statistics$/, statisticsView],
  [/^\/exclusions$/, exclusionsView],
];
const viewAt = (path) => VIEWS.find(([pattern]) => pattern.test(path));
let current = { leaving: new AbortController() };

async function open(signal) {
  try {
    const [pattern, view] = viewAt(location.pathname);
    return await view(signal, decodeURIComponent(pattern.exec(location.pathname)[1] ?? ""));
  } catch (error) {
    const node = make("div", {}, problem(error.message), make("p", {}, error.instead ?? link("/", "All samples")));
    return { node, title: "Not shown" };
  }
}

// Gives false if the user has gone elsewhere meanwhile.
async function render() {
  if (current.path === location.pathname && current.view?.update) {
    await current.view.update();
    return true;
  }
  current.leaving.abort();
  const mine = (current = { leaving: new AbortController(), path: location.pathname });
  main.ariaBusy = "true";
  mine.view = await open(mine.leaving.signal);
  if (mine !== current) return false;
  main.replaceChildren(mine.view.node);
  main.ariaBusy = "false";
  document.title = `${mine.view.title} · WildWorld`;
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.pathname === location.pathname ? "page" : null;
  }
  await mine.view.update?.();
  return mine === current;
}

const focusedPlace = () => document.activeElement.id || document.activeElement.getAttribute("href");

function restore({ scroll = 0, focus }) {
  const found = [...main.querySelectorAll("[id], a")].find((node) => focus === (node.id || node.getAttribute("href")));
  (found ?? main).focus({ preventScroll: true });
  scrollTo(0, scroll);
}

const rememberPlace = () => history.replaceState({ scroll: scrollY, focus: focusedPlace() }, "");

addEventListener("go", ({ detail: { to, replace } }) => {
  if (to === location.pathname + location.search) return;
  history[replace ? "replaceState" : "pushState"](null, "", to);
  render();
});

addEventListener("click", async (event) => {
  const target = event.target.closest("a");
  const isModified = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!target || event.defaultPrevented || isModified || !viewAt(target.pathname)) return;
  event.preventDefault();
  rememberPlace();
  history.pushState(null, "", target.href);
  if (target.hash) document.getElementById(target.hash.slice(1))?.scrollIntoView();
  else if (await render()) restore({});
});

async function arrive() {
  const place = history.state;
  if (!(await render())) return;
  if (place) restore(place);
  else document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

async function afterRun() {
  const before = current;
  if ((await before.view?.isCurrent?.().catch(() => false)) || before !== current) return;
  before.view?.rememberMoment?.();
  const place = { scroll: scrollY, focus: focusedPlace() };
  const typed = [...main.querySelectorAll("input[data-typed]")];
  if (!(await render())) return;
  for (const { id, value } of typed) {
    const input = document.getElementById(id);
    if (input) Object.assign(input, { value }).dispatchEvent(new Event("input", { bubbles: true }));
  }
  if (current !== before) restore(place);
}

async function poll() {
  const offline = document.getElementById("offline");
  try {
    if (!document.hidden || !dataset.state) await catchUp();
    offline.replaceChildren();
  } catch (error) {
    if (!offline.textContent.endsWith(error.message)) offline.replaceChildren(problem(error.message));
  }
  setTimeout(poll, POLL_MS);
}

history.scrollRestoration = "manual";
addEventListener("pagehide", rememberPlace);
dataset.addEventListener("state", () => {
  const { out, version } = dataset.state;
  document.getElementById("dataset").textContent = version ? `Version ${version} of ${out}, read-only` : out;
  showPending(document.getElementById("pending"));
  addEventListener("popstate", arrive);
  dataset.addEventListener("revision", afterRun);
  arrive();
}, { once: true });
poll();
