// What each team uses against its quota, and what is left of each model.

import { code, h, joined, natural, notice, number, section, table, working } from "./dom.js";
import { Teams } from "./marks.js";

const devicesLink = (filters, ...children) =>
  h("a", { href: `#/devices?${new URLSearchParams(filters)}` }, children);

export function teams({ ask, status }) {
  const found = ask("teams");
  if (!found) return working("Reading the quotas");
  const known = new Teams(found.teams);
  const team = (name) => devicesLink({ team: name }, known.swatch(name), " ", name);
  const held = Object.entries(found.namespaces)
    .sort(([a], [b]) => natural(known.of(a), known.of(b)) || natural(a, b))
    .map(([namespace, models]) => [
      team(known.of(namespace)),
      namespace,
      joined(Object.entries(models).map(([model, n]) => `${number(n)} × ${model}`)),
    ]);
  return [
    h("h1", "Teams"),
    found.quotas.length
      ? section("Use against quota", quotas(found.quotas, known, team))
      : noQuotas(status),
    section("Cards by model", found.models.length > 0 && models(found.models)),
    section("Held by namespace", held.length > 0 && table(["Team", "Namespace", "Cards"], held)),
  ];
}

function quotas(all, known, team) {
  const scale = Math.max(
    1,
    ...all.flatMap((quota) =>
      quota.devices.flatMap((each) => [each.used, each.guaranteed, each.limit]),
    ),
  );
  const percent = (n) => `${(100 * n) / scale}%`;
  const figure = (n, otherwise) => (n === null ? otherwise : number(n));
  const meter = (name, { used, guaranteed, limit }) =>
    h(
      `span.meter.large.${known.looks.get(name)?.hue ?? "plain"}`,
      { "aria-hidden": "true" },
      h("span.fill.borrowed", { style: `width:${percent(used)}` }),
      h("span.fill", { style: `width:${percent(Math.min(used, guaranteed))}` }),
      h("span.tick", { style: `left:${percent(guaranteed)}` }),
      limit !== null && h("span.tick.limit", { style: `left:${percent(limit)}` }),
    );
  const rows = all.flatMap(({ name, devices }) =>
    devices.map((each) => [
      team(name),
      each.name,
      meter(name, each),
      figure(each.used, "?"),
      number(each.guaranteed),
      figure(each.borrowed, "?"),
      figure(each.limit, "None"),
    ]),
  );
  return [
    table(["Team", "Devices", "Use", "Used", "Guaranteed", "Borrowed", "Limit"], rows, 3),
    h(
      "p.dim",
      "Stripes are borrowed devices. The thin line is the guarantee, and the thick line the limit.",
    ),
    all.flatMap(({ name, problems }) =>
      problems.map((problem) => h("p.bad", `! ${name}: ${problem}`)),
    ),
  ];
}

function models(all) {
  const columns = {
    total: "Cards",
    held: "Held",
    idle: "Free, idle node",
    scattered: "Free, partly used node",
    stranded: "Stranded",
    unusable: "Unusable",
  };
  if (all.some((each) => each.unknown)) columns.unknown = "Not visible to you";
  const rows = all.map((each) => [
    devicesLink({ driver: each.driver, model: each.model }, each.model),
    ...Object.keys(columns).map((key) => number(each[key])),
  ]);
  return [
    table(["Model", ...Object.values(columns)], rows, 1),
    h(
      "p.dim",
      "A stranded card is free, but its node is cordoned, or lacks the CPU, memory or pod slot for any pod that uses devices.",
    ),
  ];
}

function noQuotas(status) {
  return "devicequotas" in status.hidden
    ? notice("You may not see the quotas", "Ask for the rights to list and watch devicequotas.")
    : notice(
        "No team has a quota",
        "To give one a guarantee and a limit, create a ",
        code("DeviceQuota"),
        ".",
      );
}
