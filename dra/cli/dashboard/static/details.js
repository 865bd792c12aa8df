// One node, one pool, or one claim, with each of its cards in full.

import { code, h, joined, link, list, notice, section, some, table, working } from "./dom.js";
import { STATES, Teams, mark } from "./marks.js";

export function absent(kind, name, status, plural) {
  const advice =
    plural in status.hidden
      ? `You may not list all ${plural}. Ask for that right, or check the name.`
      : "It may have been deleted. If it comes, it appears here.";
  return [
    h("h1", name),
    notice(`No such ${kind}`, advice, " ", h("a", { href: "#/devices" }, "Go to the devices"), "."),
  ];
}

export const node = (context) => group("node", "nodes", context);
export const pool = (context) => group("pool", "resourceslices", context);

function group(kind, plural, { name, ask, status }) {
  const found = ask(kind, name);
  if (found === undefined) return working(`Reading the ${kind}`);
  if (!found) return absent(kind, name, status, plural);
  const labels = Object.entries(found.labels ?? {});
  return [
    h("h1", name, h("small", joined([kind, found.restriction].filter(Boolean)))),
    cards(found) ||
      notice(
        "No devices",
        "No driver publishes devices for this node. If one should, check that its pod runs here.",
      ),
    section(
      "Labels",
      labels.length > 0 &&
        h(
          "p.labels",
          labels.map(([key, value]) => code(`${key}=${value}`)),
        ),
    ),
  ];
}

export function claim({ name, ask, status }) {
  const found = ask("claim", name);
  if (found === undefined) return working("Reading the claim");
  if (!found) return absent("claim", name, status, "resourceclaims");
  const pods = (names) => some(names, (pod) => link("pod", `${name.split("/")[0]}/${pod}`), 20);
  const facts = [
    ["State", found.state],
    ["Held by", found.holders.length ? pods(found.holders) : "No pod"],
    found.wanted.length > 0 && ["Wanted by", pods(found.wanted)],
    found.results.length > 0 && [
      "Devices",
      some(found.results, (each) => `${each.pool}/${each.device}`, 32),
    ],
    ["Trace", trace(found.trace)],
  ];
  const requests = found.requests.map((each) => [
    each.name,
    each.class,
    String(each.count),
    each.selectors.map(code),
  ]);
  return [
    h("h1", name, h("small", "claim")),
    h(
      "dl.panel",
      facts.filter(Boolean).map(([term, value]) => [h("dt", term), h("dd", value)]),
    ),
    section(
      "What its driver says",
      list(
        found.reports.map(
          (each) => `${each.driver}, since ${each.since}: ${each.message} ${each.remedy}`,
        ),
      ),
    ),
    section(
      "Requests",
      requests.length > 0 && table(["Name", "Class", "Count", "Selectors"], requests),
    ),
    section("Its cards", cards(found, true)),
  ];
}

function trace(found) {
  if (!found) return "None: this claim was never in a cluster.";
  if (/^https?:\/\//i.test(found.link))
    return h("a", { href: found.link, rel: "noreferrer" }, "Open in Jaeger");
  return [
    code(found.id),
    " For a link, set ",
    code("DRA_JAEGER_URL"),
    " to Jaeger's http(s) address and start the dashboard again.",
  ];
}

function cards(found, withPlace) {
  const teams = new Teams(found.teams);
  return (
    found.cards.length > 0 &&
    h(
      "div.cards",
      found.cards.map((each) => card(each, teams, withPlace)),
    )
  );
}

function card(found, teams, withPlace) {
  const whole = found.devices.find((each) => each.device === found.name);
  const parts = found.devices.filter((each) => each !== whole);
  const idle = parts.filter((each) => !each.holders.length);
  const taints = new Set(
    found.devices.flatMap((each) =>
      each.taints.map((t) => `${t.key}${t.value && `=${t.value}`}:${t.effect}`),
    ),
  );
  const health = new Set(found.devices.map((each) => each.health).filter(Boolean));
  const place = withPlace && (found.node ? link("node", found.node) : link("pool", found.pool));
  return h(
    `article.panel${found.faults ? ".faulty" : ""}`,
    h("h3", mark(found, teams), found.name, h("small", STATES[found.state])),
    h("p.dim", joined([place, found.model, whole?.numa && `NUMA ${whole.numa}`].filter(Boolean))),
    found.faults?.map((fault) => h("p.bad", `! ${fault}`)),
    !found.faults && found.state === "unusable" && h("p.bad", (whole ?? parts[0]).obstacle),
    whole && use(whole),
    parts
      .filter((each) => each.holders.length)
      .map((each) => h("div.part", h("b", each.device), use(each))),
    idle.length > 0 &&
      !whole?.holders.length &&
      h(
        "details",
        h(
          "summary",
          `${idle.filter((each) => each.state === "free").length} of ${parts.length} partitions free`,
        ),
        list(idle.map((each) => `${each.device}: ${STATES[each.state].toLowerCase()}`)),
      ),
    taints.size > 0 && h("p.labels", "Taints:", [...taints].map(code)),
    health.size > 0 &&
      !health.has("Unhealthy") &&
      h("p.dim", `Health: ${[...health].join(", ").toLowerCase()}`),
  );
}

function use(device) {
  const holder = ({ namespace, claim, pods }) =>
    h(
      "p",
      pods.length > 0 && [some(pods, (pod) => link("pod", `${namespace}/${pod}`)), ", by "],
      "claim ",
      link("claim", `${namespace}/${claim}`, pods.length ? claim : `${namespace}/${claim}`),
    );
  const meter = (each) =>
    h(
      "p",
      `${each.name}: ${each.left} of ${each.total} left`,
      h("span.meter", h("span.fill", { style: `width:${100 * each.used}%` })),
    );
  return [
    device.holders.map(holder),
    device.capacity.filter((each) => each.left !== null).map(meter),
  ];
}
