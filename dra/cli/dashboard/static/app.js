// Routing, and following the server. A view is a function from its URL and documents to elements.

import { claim, node, pool } from "./details.js";
import { devices } from "./devices.js";
import { code, h, list, notice, update, working } from "./dom.js";
import { teams } from "./teams.js";
import { pod, waiting } from "./waiting.js";

const VIEWS = new Map(Object.entries({ devices, waiting, teams, node, pool, pod, claim }));
const POLL_MS = 1000;
const TIMEOUT_MS = 15000;

const main = document.querySelector("main");
// By URL, those that the present view uses. One stays in view until its successor has arrived.
let documents = new Map();
let status = null;
let connected = true;
let shownPath = null;

function route() {
  const [given, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const path = given || "devices";
  const [view, ...parts] = path.split("/");
  const name = new URLSearchParams(`name=${parts.join("/")}`).get("name"); // Unlike decodeURI, it cannot fail.
  return { path, view, name, query: new URLSearchParams(search.join("?")) };
}

function hrefWith(changes) {
  const { path, query } = route();
  for (const [key, value] of Object.entries(changes))
    value ? query.set(key, value) : query.delete(key);
  return `#/${path}${query.size ? `?${query}` : ""}`;
}

async function load(url, entry) {
  Object.assign(entry, { loading: true, version: status.version });
  try {
    const response = await fetch(url);
    const body = await response.json();
    Object.assign(entry, response.ok ? { body, error: null } : { error: body.error });
  } catch {
    entry.version = null;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  entry.loading = false;
  draw();
}

function drawView({ view, name, query }) {
  if (!status?.version) return working("Reading the cluster");
  if (!VIEWS.has(view))
    return notice("No such page", h("a", { href: "#/devices" }, "Go to the devices"), ".");
  const used = new Map();
  const ask = (kind, name) => {
    const url = `api/${kind}${name === undefined ? "" : `?${new URLSearchParams({ name })}`}`;
    const entry = used.get(url) ?? documents.get(url) ?? {};
    used.set(url, entry);
    if (connected && !entry.loading && entry.version !== status.version) load(url, entry);
    return entry.body;
  };
  const content = VIEWS.get(view)({ name, query, ask, status, hrefWith });
  documents = used;
  const failed = [...used.values()].find((entry) => entry.error);
  return failed
    ? notice(
        "dra could not work this out",
        `${failed.error}. The terminal of `,
        code("dra dashboard"),
        " has the details.",
      )
    : content;
}

function draw() {
  const present = route();
  const notes = status?.notes ?? [];
  const limited = Object.keys(status?.hidden ?? {}).length > 0;
  const summary = limited ? "Your rights hide part of the cluster" : "Notes on what was read";
  const noted = notes.length > 0 && h("details.notes", h("summary", summary), list(notes));
  const fresh = h(
    "main",
    h("div", limited && noted),
    h("div", drawView(present)),
    h("div", !limited && noted),
  );
  if (present.path !== shownPath) main.replaceChildren();
  update(main, fresh);
  if (present.path !== shownPath && shownPath !== null) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPath = present.path;

  document.title = `${present.name || present.view.replace(/./, (first) => first.toUpperCase())} · dra`;
  for (const tab of document.querySelectorAll("header nav a"))
    tab.ariaCurrent = tab.hash === `#/${present.view}` ? "page" : null;
  document.querySelector("#source").textContent = status?.source ?? "";
  const alert = !connected
    ? h(
        "p",
        h("b", "Disconnected. "),
        "What you see may be out of date. Start ",
        code("dra dashboard"),
        " again on this address, and the page goes on by itself.",
      )
    : status?.problem && h("p", h("b", "Not up to date. "), status.problem, " dra keeps trying.");
  update(document.querySelector("#alert"), h("div", alert));
}

async function poll() {
  const before = JSON.stringify([status, connected]);
  try {
    status = await (await fetch("api/status", { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
    connected = true;
  } catch {
    connected = false;
  }
  setTimeout(pollWhenVisible, status?.version ? POLL_MS : POLL_MS / 5);
  if (JSON.stringify([status, connected]) !== before) draw();
}

function pollWhenVisible() {
  if (document.hidden) document.addEventListener("visibilitychange", poll, { once: true });
  else poll();
}

addEventListener("hashchange", draw);
main.addEventListener("submit", (event) => event.preventDefault());
main.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", hrefWith({ [target.name]: target.value }));
  draw();
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
draw();
poll();
