// A card as one small square. Each state has a shape or a letter of its own, besides its colour.

import { h, natural } from "./dom.js";

export const STATES = {
  free: "Free",
  held: "Held",
  shared: "Partly held",
  overlapped: "Overlapped",
  unusable: "Unusable",
  unknown: "Holder not visible to you",
};
const GLYPHS = { held: "●", overlapped: "–", unusable: "×", unknown: "?" };
const HUES = 8;

/** A team is a DeviceQuota, or a namespace that has none. */
export class Teams {
  constructor(byNamespace) {
    this.byNamespace = new Map(Object.entries(byNamespace));
    this.looks = new Map();
    const taken = new Set();
    [...new Set(this.byNamespace.values())].sort(natural).forEach((team, n, all) => {
      // Among team-a and team-b, the last word tells them apart.
      const word = all.some((other) => other !== team && other[0] === team[0])
        ? team.split("-").pop()
        : team;
      const first = (word[0] ?? "?").toUpperCase();
      const letters = [first, ...[...word.slice(1)].map((next) => first + next)].find(
        (each) => !taken.has(each),
      );
      taken.add(letters);
      this.looks.set(team, { letters: letters ?? String(n + 1), hue: `hue-${n % HUES}` });
    });
  }

  of(namespace) {
    return this.byNamespace.get(namespace) ?? namespace;
  }

  holding(card) {
    return [...new Set((card.holders ?? []).map((holder) => this.of(holder.namespace)))];
  }

  swatch(team) {
    const { letters, hue } = this.looks.get(team) ?? { letters: "●", hue: "plain" };
    return h(`span.mark.held.${hue}`, { "aria-hidden": "true" }, letters);
  }
}

export const holderName = ({ namespace, claim, pods }) =>
  pods.length ? `${namespace}/${pods[0]}` : `claim ${namespace}/${claim}`;

export function describe(card) {
  const holders = card.holders ? ` by ${card.holders.map(holderName).join(", ")}` : "";
  return [
    `${card.name}, ${card.model}: ${STATES[card.state].toLowerCase()}${holders}`,
    ...(card.faults ?? []),
  ].join("; ");
}

/** Coloured by team if `teams` is given, and else by state. */
export function mark(card, teams, extra = "") {
  const holding = teams?.holding(card) ?? [];
  const look = holding.length === 1 ? teams.looks.get(holding[0]) : null;
  const glyph = card.faults ? "!" : (look?.letters ?? (holding.length ? "+" : GLYPHS[card.state]));
  const classes = `${card.state}.${look?.hue ?? (teams ? "several" : "plain")}${card.faults ? ".faulty" : ""}`;
  return h(
    `span.mark.${classes}${extra}`,
    card.name ? { title: describe(card) } : { "aria-hidden": "true" },
    glyph,
  );
}
