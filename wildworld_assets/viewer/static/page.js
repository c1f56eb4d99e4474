// What every view needs: elements, addresses, requests and the dataset's state.
// Text from a capture, a model or a note enters the page through `make`, never as markup.

export function make(tag, properties = {}, ...children) {
  return Object.assign(fill(document.createElement(tag), children), properties);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

export const link = (href, ...children) => make("a", { href }, children);
export const button = (label, onclick, more = {}) => make("button", { type: "button", onclick, ...more }, label);
export const field = (label, control) => make("label", { className: "field" }, make("span", {}, label), control);
export const soft = (...children) => make("p", { className: "soft" }, children);
export const badge = (kind, text) => make("span", { className: `badge ${kind}` }, text);
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const problem = (text) => make("p", { className: "notice problem", role: "alert" }, make("strong", {}, "Error: "), text);

export function select(options, properties) {
  return make("select", properties, options.map(([value, label]) => make("option", { value }, label)));
}

const digits = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
export const number = (value) => (value === null || value === undefined ? "unknown" : digits.format(value));
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function ticksInWords({ first_tick: first, last_tick: last }) {
  if (last === null) return first ? `from tick ${number(first)} on` : "the whole session";
  return first === last ? `tick ${number(first)}` : `ticks ${number(first)} to ${number(last)}`;
}

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => ![undefined, null, "", false].includes(value));
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}
export const samplePath = (id) => `/samples/${encodeURIComponent(id)}`;
export const sessionPath = (name) => `/sessions/${encodeURIComponent(name)}`;
export const currentQuery = () => Object.fromEntries(new URLSearchParams(location.search));

export function go(to, { replace = false } = {}) {
  dispatchEvent(new CustomEvent("go", { detail: { to, replace } }));
}

export async function request(path, options = {}) {
  let response;
  try {
    response = await fetch(`/api${path}`, options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("the server does not answer. Start `wildworld view` again.");
  }
  if (response.ok) return response;
  const text = await response.text();
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? JSON.parse(text).error : `${text}. The terminal of \`wildworld view\` may say more.`);
}
export const json = async (path, options) => (await request(path, options)).json();

// Links to the pages before and after this one.
export function pager(total, size) {
  const query = currentQuery();
  const offset = Number(query.offset ?? 0);
  const to = (start) => address(location.pathname, { ...query, offset: start > 0 && start });
  return (offset > 0 || total > size) && make("nav", { className: "pager", ariaLabel: "Pages" },
    offset > 0 && link(to(Math.min(offset, total) - size), "Previous"),
    offset < total && `${number(offset + 1)} to ${number(Math.min(total, offset + size))} of ${number(total)}`,
    offset + size < total && link(to(offset + size), "Next"));
}

// A form whose fields are the address's query. One search is one step back, however many keys it took.
export function queryForm(signal, ...children) {
  const form = make("form", { role: "search" }, children);
  let timer, isTyping = false;
  const apply = (byTyping) => {
    clearTimeout(timer);
    const query = { ...currentQuery(), ...Object.fromEntries(new FormData(form)), offset: null };
    go(address(location.pathname, query), { replace: isTyping });
    isTyping = byTyping;
  };
  form.oninput = ({ target }) => {
    clearTimeout(timer);
    if (target.name === "q") timer = setTimeout(apply, 200, true);
    else if (target.tagName === "SELECT") apply(false);
  };
  form.addEventListener("focusout", () => (isTyping = false));
  form.onsubmit = (event) => {
    event.preventDefault();
    apply(false);
  };
  addEventListener("popstate", () => (isTyping = false), { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  let shown = {};
  // A field keeps what is being typed, unless the address has changed under it.
  form.show = (query) => {
    for (const control of form.querySelectorAll("[name]")) {
      const isBeingTyped = isTyping && control === document.activeElement;
      if (!isBeingTyped && query[control.name] !== shown[control.name]) control.value = query[control.name] ?? "";
    }
    shown = query;
  };
  return form;
}

// Fires `state` at each answer, `revision` when a run has changed the dataset, and `exclusions` when they change.
export const dataset = Object.assign(new EventTarget(), { state: null, choices: null, excluded: null });
export const reasonLabel = (reason) => dataset.choices.reason_labels[reason] ?? reason.replaceAll("_", " ");
export const verdict = (sample) => (sample.kept ? "kept" : sample.reasons.map(reasonLabel).join(", "));

async function readState() {
  const state = await json("/state");
  const isNew = (key) => state[key] !== dataset.state?.[key];
  const changes = [isNew("revision") && "revision", isNew("exclusions_revision") && "exclusions"].filter(Boolean);
  const [choices, excluded] = await Promise.all([
    isNew("revision") ? json("/choices") : dataset.choices,
    isNew("exclusions_revision") ? json("/exclusions") : dataset.excluded,
  ]);
  Object.assign(dataset, { state, choices, excluded });
  for (const name of [...changes, "state"]) dataset.dispatchEvent(new Event(name));
}

let reading = Promise.resolve();
// One at a time, so that an older answer never replaces a newer one.
export const catchUp = () => (reading = reading.then(readState, readState));
