// Moves on the map: the nodes that they touch, with an arrow for each.

import { nodeRow, rackLabel, rackTitle, racksOf } from "./devices.js";
import { h, link, natural, working } from "./dom.js";
import { Teams, mark } from "./marks.js";

const MOST_ARROWS = 12;

export function moves(all, { ask, query }) {
  const map = ask("devices");
  const label = map && rackLabel(map, query);
  const rackOf = map && racksOf(label, ask);
  if (!rackOf) return working("Reading the devices");
  const drawn = all.slice(0, MOST_ARROWS);
  const names = [...new Set(drawn.flatMap((move) => [move.from, move.to]))];
  names.sort((a, b) => natural(rackOf(a) ?? "", rackOf(b) ?? "") || natural(a, b));
  const teams = new Teams(map.teams);
  const isMoved = (card) =>
    card.holders?.some((each) =>
      drawn.some((move) => move.namespace === each.namespace && each.pods.includes(move.name)),
    );
  const rows = names.map((name, n) => {
    const cards = map.drivers.flatMap(
      (use) => use.nodes.find((row) => row.name === name)?.cards ?? [],
    );
    const marks = cards.map((card) =>
      mark(card, teams, isMoved(card) ? ".moved" : card.holders ? ".faded" : ""),
    );
    const opensRack = rackOf(name) !== null && (n === 0 || rackOf(names[n - 1]) !== rackOf(name));
    return [
      h("small", { style: `grid-area:${n + 1}/1` }, opensRack && rackTitle(label, rackOf(name))),
      h("div", { style: `grid-area:${n + 1}/2` }, nodeRow("node", { name, cards }, marks)),
    ];
  });
  const arrows = drawn.map((move, n) => {
    const [from, to] = [names.indexOf(move.from) + 1, names.indexOf(move.to) + 1];
    const style = `grid-area:${Math.min(from, to)}/3/${Math.max(from, to) + 1}/${n + 4}`;
    return h(
      `span.arrow.${to > from ? "down" : "up"}`,
      { style, "aria-hidden": "true" },
      h("b", String(n + 1)),
    );
  });
  const step = ({ namespace, name, from, to }) =>
    h(
      "li",
      link("pod", `${namespace}/${name}`),
      from === to ? ` restarts on ${to}` : ` from ${from} to ${to}`,
    );
  return [h("div.scroll", h("div.moves", rows, arrows)), h("ol", all.map(step))];
}
