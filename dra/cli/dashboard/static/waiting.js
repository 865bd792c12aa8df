// All that waits, by cause, and the explanation of one pod.

import { absent } from "./details.js";
import { code, counted, h, link, list, notice, section, some, working } from "./dom.js";
import { moves } from "./moves.js";

const MOST_OF_A_CAUSE = 50;
const MOST_BLOCKERS = 12;
const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? code(part) : part));
const keyOf = (pod) => `${pod.namespace}/${pod.name}`;

export function waiting(context) {
  const { query, ask, status, hrefWith } = context;
  const found = ask("waiting");
  if (!found) return working("Trying the pods that wait");
  if (status.hidden.pods === "")
    return [
      h("h1", "Waiting"),
      notice(
        "You may not see pods",
        "Ask for the rights to list and watch pods, or use a context whose namespace is yours.",
      ),
    ];
  if (!found.groups.length)
    return [
      h("h1", "Waiting"),
      notice(
        "No pod waits",
        status.live
          ? "One that does appears here, with its cause."
          : "To try a workload, add its manifest to the files.",
      ),
    ];
  const chosen = query.get("pod") ?? keyOf(found.groups[0].entries[0]);
  const pods = (entries) => entries.reduce((sum, each) => sum + each.pods.length, 0);
  const entry = (each) =>
    h(
      "a.entry",
      { href: hrefWith({ pod: keyOf(each) }), "aria-current": keyOf(each) === chosen && "true" },
      h("b", each.workload ?? each.name),
      h(
        "small",
        ` in ${each.namespace}`,
        (each.gang || each.pods.length > 1) &&
          `, ${each.gang ? "a gang, " : ""}${counted(each.pods.length, "pod")}`,
      ),
      h("span", each.brief.at(each.gang ? 0 : -1)),
    );
  const most = Number(query.get("show")) || MOST_OF_A_CAUSE;
  const group = ({ title, entries }) =>
    h(
      "section",
      h("h2", title, h("small", counted(pods(entries), "pod"))),
      entries.slice(0, most).map(entry),
      entries.length > most &&
        h("a", { href: hrefWith({ show: most + 4 * MOST_OF_A_CAUSE }) }, "Show more"),
    );
  const detail = ask("pod", chosen);
  return [
    h(
      "h1",
      "Waiting",
      h("small", counted(pods(found.groups.flatMap((each) => each.entries)), "pod")),
    ),
    h(
      "div.split",
      h("nav", { "aria-label": "Waiting pods" }, found.groups.map(group)),
      detail
        ? explanation(detail, context, "h2")
        : h(
            "article.panel",
            detail === null
              ? `${chosen} has gone. Choose another pod.`
              : working(`Working out what would help ${chosen}`),
          ),
    ),
  ];
}

export function pod(context) {
  const found = context.ask("pod", context.name);
  if (found === undefined) return working("Explaining the pod");
  return found
    ? explanation(found, context, "h1")
    : absent("pod", context.name, context.status, "pods");
}

function explanation(found, context, tag) {
  const part = (title, content) => section(title, content, tag === "h1" ? "h2" : "h3");
  const nodeLink = (name) => link("node", name);
  const podLinks = (pods) => pods && some(pods, (each) => link("pod", keyOf(each)), 20);
  const blocker = ({ reason, nodes }) =>
    nodes.length
      ? [
          h("b", `${nodes.length} of ${found.nodesInCluster} `),
          reason,
          ": ",
          some(nodes, nodeLink, 3),
        ]
      : reason;
  const claim = (key) => {
    const devices = found.claims[key.split("/")[1]] ?? [];
    return [
      link("claim", key),
      devices.length > 0 && [": ", some(devices, (each) => each.device, 8)],
    ];
  };
  const added = found.addNodes && [
    `Add ${counted(found.addNodes.count, "node")} like `,
    nodeLink(found.addNodes.like),
    ".",
  ];
  const moved = found.moves && [
    `Move ${counted(found.moves.length, "pod")}, as drawn below: `,
    code(`dra defrag ${keyOf(found)}`),
  ];
  const said = [
    ...found.reports.map(
      (each) => `${each.driver}, for claim ${each.claim} since ${each.since}: ${each.message}`,
    ),
    ...found.drivers.flatMap(({ driver, refusals }) =>
      Object.entries(refusals).map(([reason, nodes]) => [
        `${driver} refuses `,
        some(nodes, nodeLink),
        `: ${reason}`,
      ]),
    ),
  ];
  const claims = new Set([
    ...found.ownClaims,
    ...Object.keys(found.claims).map((name) => `${found.namespace}/${name}`),
  ]);
  return h(
    "article.panel.explanation",
    h(tag, keyOf(found), " ", h("span", found.headline)),
    part("What blocks it", list(found.blockers.slice(0, MOST_BLOCKERS).map(blocker))),
    part("Nearest miss", found.nearestMiss && h("p", found.nearestMiss)),
    part("Faulty devices", list(found.faults)),
    part("What drivers say", list(said)),
    part("It would evict", podLinks(found.evicts)),
    part("It waits for these to end", podLinks(found.awaits)),
    part("Also", list(found.remarks)),
    part(
      "What its scheduler last reported",
      list(
        [(found.differs || !found.blockers.length) && found.reported, ...found.events].filter(
          Boolean,
        ),
      ),
    ),
    part("What would help", list([moved, added, ...found.remedies.map(withCode)].filter(Boolean))),
    part("The moves", found.moves && moves(found.moves, context)),
    part("Node", found.node && h("p", nodeLink(found.node))),
    part("Claims", list([...claims].map(claim))),
  );
}
