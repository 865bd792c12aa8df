"""Checks allocations against the API's rules, on plain v1 dicts. Shares no code with `dra`.

    Checker(nodes, slices, classes, rules).problems(claims, held, node) == []

It reads the simple selectors that tests use; for others, pass `selects(expression, device)`.
"""

import operator
import re
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import combinations

_UNITS = {"": 1, "m": Fraction(1, 1000)}
_UNITS |= {unit: 1000 ** (n + 1) for n, unit in enumerate("kMGTPE")}
_UNITS |= {f"{unit}i": 1024 ** (n + 1) for n, unit in enumerate("KMGTPE")}
_OPERATORS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge, "<=": operator.le}
_OPERATORS |= {">": operator.gt, "<": operator.lt}


@cache
def amount(text):
    number, unit = re.fullmatch(r"([0-9.]+)([A-Za-z]*)", str(text)).groups()
    value = Fraction(number) * _UNITS[unit]
    return int(value) if value.denominator == 1 else value


@dataclass(eq=False)
class Device:
    driver: str
    pool: str
    spec: dict
    slice: dict
    taints: list

    @property
    def id(self):
        return self.driver, self.pool, self.spec["name"]

    @property
    def shared(self):
        return self.spec.get("allowMultipleAllocations", False)

    @property
    def reach(self):
        return self.spec if self.slice.get("perDeviceNodeSelection") else self.slice

    def lookup(self, group, name):
        entries = self.spec.get(group, {})
        return entries.get(name) or entries.get(name.removeprefix(f"{self.driver}/"))

    def values(self, attribute):
        return {
            (kind.removesuffix("s"), item)
            for kind, value in (self.lookup("attributes", attribute) or {}).items()
            for item in (value if isinstance(value, list) else [value])
        }


def simple_selector(expression, device):
    """Conjunctions of comparisons of the driver, an attribute or a capacity with a constant."""
    if " && " in expression:
        return all(simple_selector(part, device) for part in expression.split(" && "))
    left, test, right = expression.replace("'", '"').rsplit(" ", 2)
    constant = right.strip('"') if right.startswith('"') else int(right)
    if left == "device.driver":
        return _OPERATORS[test](device.driver, constant)
    pattern = (
        r'device\.(attributes|capacity)\["(.+?)"\]\.(\w+)(?:\.compareTo\(quantity\("(.+)"\)\))?'
    )
    group, domain, name, compared = re.fullmatch(pattern, left).groups()
    entry = device.lookup(group, f"{domain}/{name}")
    if entry is None:
        return False  # The selector fails, and such a device does not match.
    if compared:
        difference = amount(entry["value"]) - amount(compared)
        return _OPERATORS[test]((difference > 0) - (difference < 0), constant)
    return _OPERATORS[test](next(iter(entry.values())), constant)


def share(device, request):
    """What the request takes of each capacity, or None if the device can never give it."""
    asked = request.get("capacity", {}).get("requests", {})
    taken = {}
    for name, capacity in device.spec.get("capacity", {}).items():
        policy, total = capacity.get("requestPolicy", {}), amount(capacity["value"])
        value = amount(asked.get(name, policy.get("default", capacity["value"])))
        if name in asked and "validValues" in policy:
            value = next((v for v in map(amount, policy["validValues"]) if v >= value), total + 1)
        elif name in asked and (bounds := policy.get("validRange")):
            least, step = amount(bounds["min"]), amount(bounds.get("step", 0))
            value = max(value, least)
            value = least - (least - value) // step * step if step else value
            total = min(total, amount(bounds.get("max", capacity["value"])))
        if value > total:
            return None
        taken[name] = value
    return taken if set(asked) <= set(taken) else None


def options(request):
    """Each alternative with the name that its results carry."""
    if "exactly" in request:
        return [(request["name"], request["exactly"])]
    return [(f"{request['name']}/{sub['name']}", sub) for sub in request["firstAvailable"]]


def results(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def covers(scope, name):
    return not scope or name in scope or name.split("/")[0] in scope


def compared(attribute, request, device):
    """Reads derived attributes of the form `size % 2` and `[size, size + 1]`."""
    for derived in request.get("derivedAttributes", ()):
        if derived["name"] == attribute:
            [(_, size)] = device.values("example.com/size")
            if modulus := re.fullmatch(r".*\.size % ([0-9])", derived["expression"]):
                return {("int", size % int(modulus[1]))}
            assert re.fullmatch(r"\[.*\.size, .*\.size \+ 1\]", derived["expression"])
            return {("int", size), ("int", size + 1)}
    return device.values(attribute)


def compatible(devices):
    """Whether, on each counter set, they have a group in common or all have none."""
    groups = {}
    for device in devices:
        for use in device.spec.get("consumesCounters", ()):
            own = set(use.get("compatibilityGroups") or [None])
            groups.setdefault((device.id[:2], use["counterSet"]), []).append(own)
    return all(set.intersection(*each) for each in groups.values())


def meets(constraint, picks):
    """`picks` are pairs of a request and a device."""
    attribute = constraint.get("matchAttribute") or constraint["distinctAttribute"]
    values = [compared(attribute, request, device) for request, device in picks]
    if constraint.get("matchAttribute"):
        return not values or bool(set.intersection(*values))
    return all(values) and not any(a & b for a, b in combinations(values, 2))


class Checker:
    def __init__(self, nodes, slices, classes, rules=(), selects=simple_selector):
        """`nodes` maps names to labels."""
        self.nodes = nodes
        self.classes = {c["metadata"]["name"]: c["spec"] for c in classes}
        self.selects = selects
        self.devices, self.counters, self.unsettled = {}, {}, {}
        pools = {}
        for spec in (s["spec"] for s in slices):
            pools.setdefault((spec["driver"], spec["pool"]["name"]), []).append(spec)
        for pool, specs in pools.items():
            newest = max(spec["pool"].get("generation", 0) for spec in specs)
            self._add_pool(
                pool, [s for s in specs if s["pool"].get("generation", 0) == newest], rules
            )

    def problems(self, claims, held=(), node=None):
        """What is wrong with `claims`, allocated together on `node` while `held` were allocated."""
        found = [problem for claim in claims for problem in self._of_claim(claim, node)]
        return found + self.overbooked([*held, *claims]) + self._on_unknown_counters(claims, held)

    def overbooked(self, claims):
        """What these claims hold beyond what exists."""
        users, spent = self.usage(claims)
        found = []
        for key, held in users.items():
            device = self.devices.get(key)
            if len(held) > 1 and not (
                all(r.get("shareID") for r in held) and (not device or device.shared)
            ):
                found.append(f"{key} is handed out {len(held)} times")
            elif len({result.get("shareID") for result in held}) < len(held):
                found.append(f"{key} has one share ID twice")
        if not compatible(self.devices[key] for key in users if key in self.devices):
            found.append("devices of one counter set have no group in common")
        return found + [f"{key} is overdrawn" for key, n in spent.items() if n > self.total(key)]

    def usage(self, claims):
        """The results on each device, and what is spent of each counter and capacity."""
        users, spent = {}, Counter()
        for result in (r for claim in claims for r in results(claim) if not r.get("adminAccess")):
            key = result["driver"], result["pool"], result["device"]
            users.setdefault(key, []).append(result)
            for name, value in result.get("consumedCapacity", {}).items():
                if key in self.devices and self.devices[key].lookup("capacity", name):
                    spent["capacity", key, name] += amount(value)
        for key in users.keys() & self.devices.keys():
            spent.update(self.counter_costs(self.devices[key]))
        return users, spent

    def counter_costs(self, device):
        return {
            ("counter", device.id[:2], use["counterSet"], name): amount(counter["value"])
            for use in device.spec.get("consumesCounters", ())
            for name, counter in use["counters"].items()
        }

    def total(self, key):
        if key[0] == "counter":
            return self.counters.get(key, 0)
        return amount(self.devices[key[1]].lookup("capacity", key[2])["value"])

    def reaches(self, reach, node):
        if reach.get("nodeName"):
            return reach["nodeName"] == node
        if "nodeSelector" in reach:
            return self._selected(reach["nodeSelector"], node)
        return reach.get("allNodes", False)

    def matches(self, request, device):
        selectors = [
            *self.classes[request["deviceClassName"]].get("selectors", ()),
            *request.get("selectors", ()),
        ]
        return (
            all(self.selects(selector["cel"]["expression"], device) for selector in selectors)
            and share(device, request) is not None
        )

    def tolerates(self, request, device):
        return all(
            any(
                toleration.get("key", "") in ("", taint["key"])
                and toleration.get("effect", "") in ("", taint["effect"])
                and (
                    toleration.get("operator") == "Exists"
                    or toleration.get("value") == taint.get("value")
                )
                for toleration in request.get("tolerations", ())
            )
            for taint in device.taints
            if taint["effect"] in ("NoSchedule", "NoExecute")
        )

    def everything(self, request, node):
        """What allocationMode All means here; nothing while a pool is incomplete or invalid.

        It does not depend on what is held.
        """
        if any(
            self.reaches(reach, node) for reaches in self.unsettled.values() for reach in reaches
        ):
            return []
        return [
            device
            for device in self.devices.values()
            if self.reaches(device.reach, node) and self.matches(request, device)
        ]

    def unknown_counters(self, held):
        """The pools in which a held device has vanished."""
        return {key[:2] for key in self.usage(held)[0] if key not in self.devices}

    def _add_pool(self, pool, specs, rules):
        devices = [
            Device(*pool, d, spec, list(d.get("taints", ())))
            for spec in specs
            for d in spec.get("devices", ())
        ]
        for device in devices:
            own = dict(zip(("driver", "pool", "device"), device.id, strict=True))
            device.taints += [
                rule["spec"]["taint"]
                for rule in rules
                if rule["spec"].get("deviceSelector", {"": ""}).items() <= own.items()
            ]
            self.devices.setdefault(device.id, device)
        for counter_set in (c for spec in specs for c in spec.get("sharedCounters", ())):
            for name, counter in counter_set["counters"].items():
                self.counters["counter", pool, counter_set["name"], name] = amount(counter["value"])
        if (
            any(spec["pool"]["resourceSliceCount"] != len(specs) for spec in specs)
            or len({device.id for device in devices}) < len(devices)
            or any(key not in self.counters for d in devices for key in self.counter_costs(d))
        ):
            self.unsettled[pool] = [*specs, *(self.devices[device.id].reach for device in devices)]

    def _selected(self, selector, node):
        def holds(test, labels):
            listed = labels.get(test["key"]) in test.get("values", ())
            present = test["key"] in labels
            answers = {
                "In": listed,
                "NotIn": not listed,
                "Exists": present,
                "DoesNotExist": not present,
            }
            return answers[test["operator"]]

        return any(
            all(holds(test, self.nodes[node]) for test in term.get("matchExpressions", ()))
            and all(holds(test, {"metadata.name": node}) for test in term.get("matchFields", ()))
            for term in selector["nodeSelectorTerms"]
        )

    def _of_claim(self, claim, node):
        spec, allocation = claim["spec"]["devices"], claim["status"]["allocation"]
        picked = [
            (r, self.devices.get((r["driver"], r["pool"], r["device"]))) for r in results(claim)
        ]
        if not all(device for _, device in picked):
            yield "a device does not exist"
            return
        used = {result["request"] for result, _ in picked}
        chosen = [
            [(n, o) for n, o in options(request) if n in used]
            for request in spec.get("requests", ())
        ]
        if any(len(own) != 1 for own in chosen) or len(used) != len(chosen):
            yield "the results do not name exactly one alternative of each request"
            return
        chosen = dict(own[0] for own in chosen)
        for name, request in chosen.items():
            devices = [device for result, device in picked if result["request"] == name]
            if request.get("allocationMode") != "All":
                if len(devices) != request.get("count", 1) or len(set(devices)) < len(devices):
                    yield f"{name} has the wrong number of different devices"
            elif node and Counter(devices) != Counter(self.everything(request, node)):
                yield f"{name} does not have all devices"
        for result, device in picked:
            yield from (f"{device.id}: {p}" for p in self._of_result(result, device, chosen, node))
        whole = [device for _, device in picked if not device.shared]
        if len(set(whole)) < len(whole) or len(picked) > 32:
            yield "the claim has a device twice, or more than 32"
        for constraint in spec.get("constraints", ()):
            scope = constraint.get("requests")
            bound = [(chosen[r["request"]], d) for r, d in picked if covers(scope, r["request"])]
            if not meets(constraint, bound):
                yield f"{constraint} is not met"
        yield from self._of_reach(allocation, [device for _, device in picked], node)
        yield from self._of_config(allocation, spec, chosen)

    def _of_result(self, result, device, chosen, node):
        request = chosen[result["request"]]
        if device.id[:2] in self.unsettled or (node and not self.reaches(device.reach, node)):
            yield "its pool is unusable, or it is out of reach"
        if not (self.matches(request, device) and self.tolerates(request, device)):
            yield "the request does not accept it"
        copies = {
            "adminAccess": request,
            "tolerations": request,
            "skipNodeOperations": device.slice,
        }
        copies |= {"bindingConditions": device.spec, "bindingFailureConditions": device.spec}
        for name, source in copies.items():
            if (result.get(name) or None) != (source.get(name) or None):
                yield f"{name} is not copied"
        consumed = {name: amount(v) for name, v in result.get("consumedCapacity", {}).items()}
        if consumed != (share(device, request) if device.shared else {}):
            yield "consumedCapacity is wrong"
        if bool(result.get("shareID")) != device.shared:
            yield "shareID is wrong"

    def _of_reach(self, allocation, devices, node):
        selector = allocation.get("nodeSelector")
        available = {n for n in self.nodes if selector is None or self._selected(selector, n)}
        reached = {n for n in self.nodes if all(self.reaches(d.reach, n) for d in devices)}
        if any(device.spec.get("bindsToNode") for device in devices):
            reached &= {node} if node else set(sorted(available)[:1])
        if available != reached:
            yield f"it is available on {sorted(available)}, not on {sorted(reached)}"
        waits = any(device.spec.get("bindingConditions") for device in devices)
        if waits and "allocationTimestamp" not in allocation:
            yield "it has binding conditions but no allocationTimestamp"

    def _of_config(self, allocation, spec, chosen):
        """Each request gets its class's config, then its claim's. A policy may add more."""
        written = allocation.get("devices", {}).get("config", [])
        for name, request in chosen.items():
            own = self.classes[request["deviceClassName"]].get("config", ())
            due = [("FromClass", config["opaque"]) for config in own]
            due += [
                ("FromClaim", c["opaque"])
                for c in spec.get("config", ())
                if covers(c.get("requests"), name)
            ]
            given = [(c["source"], c["opaque"]) for c in written if covers(c.get("requests"), name)]
            if given[: len(due)] != due or len(given) > len(due) + 1:
                yield f"{name} has the wrong config"

    def _on_unknown_counters(self, claims, held):
        pools, before = self.unknown_counters(held), self.usage(held)[0]
        return [
            f"{key} draws on counters that a vanished device may use"
            for key in self.usage(claims)[0].keys() & self.devices.keys()
            if key[:2] in pools and key not in before and self.counter_costs(self.devices[key])
        ]
