// The map of all cards, by rack and node.

import {
  code,
  counted,
  h,
  link,
  list,
  natural,
  notice,
  number,
  section,
  some,
  table,
  working,
} from "./dom.js";
import { STATES, Teams, holderName, mark } from "./marks.js";

const PAGE = 600;
const MOST_LISTED = 20;
const NO_LABEL = "-";

/** The label that the user has chosen, or else the one that looks most like a rack's. */
export function rackLabel(map, query) {
  const guesses = [/rack$/i, /clique$|block$/i, /zone$/i].map((end) =>
    map.labels.find((key) => end.test(key)),
  );
  return query.get("by") ?? guesses.find(Boolean) ?? NO_LABEL;
}

/** A function from a node's name to its value of the label. Undefined until that has arrived. */
export function racksOf(label, ask) {
  const values = label === NO_LABEL ? {} : ask("label", label);
  return values && ((node) => (Object.hasOwn(values, node) ? values[node] : null));
}

export function rackTitle(label, value) {
  if (label === NO_LABEL) return "Nodes";
  const short = label.split("/").pop();
  return value === null ? `No ${short}` : `${short} ${value}`;
}

export function nodeRow(view, row, marks, remark) {
  const free = row.cards.filter((card) => card.state === "free").length;
  const faulty = row.cards.filter((card) => card.faults).length;
  const spoken = `${row.name}: ${free} of ${row.cards.length} free${faulty ? `, ${faulty} faulty` : ""}`;
  const name = h("span.name", { title: row.name }, row.name, remark && h("small", ` ${remark}`));
  const element = link(
    view,
    row.name,
    { "aria-label": remark ? `${spoken}, ${remark}` : spoken },
    name,
    h("span.marks", marks),
  );
  element.className = "row";
  return element;
}

export function devices({ query, ask, status, hrefWith }) {
  const map = ask("devices");
  const label = map && rackLabel(map, query);
  const rackOf = map && racksOf(label, ask);
  if (!rackOf) return working("Reading the devices");
  const extras = [negotiated(map), section("Problems", list(map.problems.slice(0, 200)))];
  if (!map.drivers.length) return [h("h1", "Devices"), nothing(map, status), extras];

  const size = (use) => use.nodes.reduce((sum, row) => sum + row.cards.length, 0);
  const drivers = [...map.drivers].sort(
    (a, b) => /gpu/.test(b.driver) - /gpu/.test(a.driver) || size(b) - size(a),
  );
  const use = drivers.find((each) => each.driver === query.get("driver")) ?? drivers[0];
  const cards = [...use.nodes, ...use.pools].flatMap((row) => row.cards);
  const teams = new Teams(map.teams);
  const colours = query.get("colour") === "state" ? null : teams;
  const matches = matcher(query, teams, rackOf);
  const matching = (rows) => rows.filter((row) => row.cards.some((card) => matches(card, row)));
  const draw = (view) => (row) => {
    const marks = row.cards.map((card) => mark(card, colours, matches(card, row) ? "" : ".faded"));
    return nodeRow(
      view,
      row,
      marks,
      view === "node" && Object.hasOwn(map.restrictions, row.name) && map.restrictions[row.name],
    );
  };

  const racks = [...Map.groupBy(matching(use.nodes), (row) => rackOf(row.name))]
    .sort(([a], [b]) => (a === null) - (b === null) || natural(a, b))
    .map(([value, rows]) => ({ title: rackTitle(label, value), rows, view: "node" }));
  const pools = matching(use.pools);
  if (pools.length) racks.push({ title: "Network-attached pools", rows: pools, view: "pool" });
  const total = racks.reduce((sum, rack) => sum + rack.rows.length, 0);
  const most = Number(query.get("show")) || PAGE;
  let room = most;
  const drawn = racks.map(({ title, rows, view }) => {
    const shown = rows.slice(0, Math.max(room, 0));
    room -= rows.length;
    const free = rows.flatMap((row) => row.cards).filter((card) => card.state === "free").length;
    const heading = h("h2", title, h("small", `${number(free)} free`));
    return (
      shown.length > 0 &&
      h(
        `section.rack${rows.length > 24 || racks.length === 1 ? ".wide" : ""}`,
        heading,
        h("div.rows", shown.map(draw(view))),
      )
    );
  });
  const models = [...new Set(cards.map((card) => card.model))].sort(natural);
  return [
    h("h1", "Devices", h("small", use.driver)),
    totals(cards, query, hrefWith),
    h(
      "form.filters",
      { role: "search" },
      h(
        "label.search",
        "Search",
        h("input", {
          type: "search",
          name: "q",
          value: query.get("q") ?? "",
          placeholder: "Node, pod, claim or taint",
        }),
      ),
      drivers.length > 1 &&
        choice(
          "Driver",
          "driver",
          use.driver,
          drivers.map((each) => each.driver),
        ),
      choice("Team", "team", query.get("team"), [["", "All"], ...teams.looks.keys()]),
      choice("Model", "model", query.get("model"), [["", "All"], ...models]),
      choice("Group by", "by", label, [[NO_LABEL, "Nothing"], ...map.labels]),
      choice("Colour by", "colour", query.get("colour"), [
        ["", "Team"],
        ["state", "State"],
      ]),
    ),
    legend(cards, colours),
    h(
      "div",
      total
        ? h("div.racks", drawn)
        : notice(
            "No card matches",
            h("a", { href: "#/devices" }, "Clear the search and the filters"),
            ".",
          ),
      total > most &&
        h(
          "p",
          `Showing ${number(most)} of ${counted(total, "node")}. `,
          h("a", { href: hrefWith({ show: most + PAGE }) }, "Show more"),
        ),
    ),
    faults(use, matches),
    extras,
  ];
}

function matcher(query, teams, rackOf) {
  const words = (query.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const [team, model, state] = ["team", "model", "state"].map((key) => query.get(key));
  return (card, row) => {
    if (model && card.model !== model) return false;
    if (state && !(state === "faulty" ? card.faults : card.state === state)) return false;
    if (team && !teams.holding(card).includes(team)) return false;
    if (!words.length) return true;
    const holders = (card.holders ?? []).flatMap((each) =>
      [each.claim, ...each.pods].map((name) => `${each.namespace}/${name}`),
    );
    const text = [row.name, rackOf(row.name), card.name, card.model, holders, card.faults]
      .join(" ")
      .toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

/** Each option is a value, or a value and its title. */
function choice(title, name, chosen, options) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  if (chosen && !pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
  const drawn = pairs.map(([value, text]) =>
    h("option", { value, selected: value === (chosen ?? "") }, text),
  );
  return h("label", h("span", title), h("select", { name }, drawn));
}

/** They are the filter by state too. */
function totals(cards, query, hrefWith) {
  const byState = Map.groupBy(cards, (card) => card.state);
  const counts = [
    ["", "Cards", cards.length],
    ...Object.entries(STATES).map(([state, title]) => [
      state,
      title,
      byState.get(state)?.length ?? 0,
    ]),
    ["faulty", "Tainted or unhealthy", cards.filter((card) => card.faults).length],
  ].filter(
    ([state, , count]) =>
      count || state === "held" || (state === "free" && !byState.has("unknown")),
  );
  const tile = ([state, title, count]) => {
    const current = state === (query.get("state") ?? "") && "true";
    return h(
      `a.total${state === "faulty" ? ".bad" : ""}`,
      { href: hrefWith({ state }), "aria-current": current },
      h("b", number(count)),
      " ",
      title,
    );
  };
  return h("nav.totals", { "aria-label": "Filter by state" }, counts.map(tile));
}

function legend(cards, teams) {
  const present = new Set(cards.map((card) => card.state));
  const holding = teams ? cards.map((card) => teams.holding(card)) : [];
  const names = [...new Set(holding.flat())].sort(natural);
  const states = Object.keys(STATES).filter(
    (state) => present.has(state) && !(teams && state === "held"),
  );
  const keys = [
    ...names.slice(0, MOST_LISTED).map((team) => [teams.swatch(team), team]),
    names.length > MOST_LISTED && `and ${names.length - MOST_LISTED} more teams`,
    holding.some((each) => each.length > 1) && [h("span.mark.held.several", "+"), "Several teams"],
    ...states.map((state) => [mark({ state }, teams), STATES[state]]),
    cards.some((card) => card.faults) && [
      mark({ state: "held", faults: [] }),
      "Tainted or unhealthy",
    ],
  ];
  return h(
    "ul.legend",
    { "aria-label": "Key" },
    keys.filter(Boolean).map((key) => h("li", key)),
  );
}

export const holderLink = (holder) =>
  holder.pods.length
    ? link("pod", holderName(holder))
    : link("claim", `${holder.namespace}/${holder.claim}`, holderName(holder));

function faults(use, matches) {
  const on = (view) => (row) =>
    row.cards
      .filter((card) => card.faults && matches(card, row))
      .map((card) => ({ view, row, card }));
  const found = [...use.nodes.flatMap(on("node")), ...use.pools.flatMap(on("pool"))];
  found.sort((a, b) => !a.card.holders - !b.card.holders);
  const rows = found
    .slice(0, MOST_LISTED)
    .map(({ view, row, card }) => [
      link(view, row.name),
      card.name,
      card.faults.join("; "),
      card.holders ? some(card.holders, holderLink) : "Nobody",
    ]);
  return section(
    "Tainted and unhealthy cards",
    rows.length > 0 && [
      table(["Node", "Card", "Fault", "Held by"], rows),
      rest(found, "The map has them all."),
    ],
  );
}

function negotiated(map) {
  const rows = [...map.negotiated]
    .sort((a, b) => !a.failure - !b.failure)
    .slice(0, MOST_LISTED)
    .map((use) => [
      link("claim", `${use.namespace}/${use.claim}`),
      use.driver,
      [some(use.devices), use.failure && h("b.bad", ` ! failed: ${use.failure.message}`)],
      use.nodes ? some(use.nodes) : "Every node",
    ]);
  const more = rest(map.negotiated, code("dra status --all"), " lists them.");
  return section(
    "Negotiated devices",
    rows.length > 0 && [table(["Claim", "Driver", "Devices", "Reachable from"], rows), more],
  );
}

const rest = (all, ...advice) =>
  all.length > MOST_LISTED && h("p.dim", `And ${number(all.length - MOST_LISTED)} more. `, advice);

function nothing(map, status) {
  if ("resourceslices" in status.hidden)
    return notice(
      "You may not see the devices",
      "Ask for the rights to list and watch resourceslices, nodes and resourceclaims.",
    );
  if (map.negotiated.length) return h("p.dim", "No driver publishes devices.");
  return status.live
    ? notice(
        "No devices",
        "No driver has published a ResourceSlice. Install one, or check its pods and run ",
        code("dra doctor"),
        ".",
      )
    : notice(
        "No devices",
        "The files have no ResourceSlice. Add the output of ",
        code("kubectl get nodes,resourceslices,deviceclasses,resourceclaims,pods -A -o yaml"),
        ".",
      );
}
