"""What must hold, judged from raw objects and with none of dra's own code.

Each function returns its violations, in words.
"""

import json
from collections import Counter, defaultdict
from itertools import groupby, pairwise

from tests.faults.history import CLAIMS, CONTEXTS, PODS, State
from tests.faults.ledger import DEVICES_PER_NODE, DRIVER

NODES = ("n0", "n1", "n2")
CPUS_PER_NODE = 4
# It stands for the class gpu, and no node counts it.
EXTENDED_RESOURCE = "example.com/gpu"
GANG, GANG_SIZE, GANG_WITHIN = (f"dra.internal/gang{end}" for end in ("", "-size", "-within"))


def uid(obj):
    return obj["metadata"]["uid"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def has_finished(pod):
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_running(pod):
    return bool(pod and node_of(pod) and not has_finished(pod))


def gang_of(pod):
    return pod["metadata"].get("labels", {}).get(GANG)


def size_of_gang(pod):
    return int(pod["metadata"]["annotations"][GANG_SIZE])


def gangs(state):
    """The members of each, by its name."""
    found = defaultdict(list)
    for pod in filter(gang_of, state[PODS].values()):
        found[gang_of(pod)].append(pod)
    return found


def allocation_of(claim):
    """None also once its driver has been asked to take it back."""
    status = claim.get("status", {}) if claim else {}
    return None if status.get("deallocationRequested") else status.get("allocation")


def consumers_of(claim):
    return {each["uid"] for each in claim.get("status", {}).get("reservedFor", ())}


def devices_of(claim):
    """As (driver, device). Each device's name begins with its node's."""
    allocation = allocation_of(claim) or {}
    devices = allocation.get("devices", {})
    if handles := allocation.get("resourceHandles"):
        devices = json.loads(handles[0]["data"])
    return [(each["driver"], each["device"]) for each in devices.get("results", ())]


def claim_names(pod):
    """By the name within the pod; None for one that has not been generated."""
    made = pod["status"].get("resourceClaimStatuses", ())
    generated = {each["name"]: each.get("resourceClaimName") for each in made}
    names = {
        entry["name"]: entry.get("source", entry).get("resourceClaimName")
        or generated.get(entry["name"])
        for entry in pod["spec"].get("resourceClaims", ())
    }
    if count := pod["spec"]["containers"][0]["resources"]["requests"].get(EXTENDED_RESOURCE):
        status = pod["status"].get("extendedResourceClaimStatus", {})
        names[f"gpu-{count}-extended"] = status.get("resourceClaimName")
    return names


def is_extended(claim):
    annotations = claim["metadata"].get("annotations", {})
    return "resource.kubernetes.io/extended-resource-claim" in annotations


def is_available(claim, node):
    allocation = allocation_of(claim)
    selector = allocation.get("nodeSelector") or allocation.get("availableOnNodes")
    [term] = selector["nodeSelectorTerms"]
    [rule] = term.get("matchFields") or term["matchExpressions"]
    return node in rule["values"] and all(d.startswith(f"{node}-") for _, d in devices_of(claim))


def check_history(writes, limits=None):
    """Gaps, and each invariant after each write. `limits` are the quota's, by kind of device."""
    found = [
        f"the history has a gap between revisions {a.revision} and {b.revision}"
        for a, b in pairwise(writes)
        if b.revision - a.revision not in (0, 1)
    ]
    state, standing = State(), set()
    for write in writes:
        if write.kind in (PODS, CLAIMS):
            old = state.apply(write)
            now = {*_used_twice(state), *_unprovided(state), *_changed_in_use(state, old, write)}
            now.update(_bound_too_soon(state, old, write))
            now.update(_over_limit(state, limits or {}))
            found += [f"revision {write.revision}: {text}" for text in sorted(now - standing)]
            standing = now
    return found


def _used_twice(state):
    holders = defaultdict(list)
    for name, claim in state[CLAIMS].items():
        for _, device in devices_of(claim):
            holders[device].append(name)
    for device, names in holders.items():
        if len(names) > 1:
            yield f"{device} is allocated twice: to {' and '.join(sorted(names))}"


def held_by_kind(claims):
    return Counter(device.split("-")[1] for claim in claims for _, device in devices_of(claim))


def _over_limit(state, limits):
    held = held_by_kind(state[CLAIMS].values())
    for kind, limit in limits.items():
        if held[kind] > limit:
            yield f"{held[kind]} {kind}s are allocated, past the limit of {limit}"


def _unprovided(state):
    """From a pod's binding to its end."""
    for name, pod in state[PODS].items():
        for entry, claim_name in claim_names(pod).items() if is_running(pod) else ():
            claim = state[CLAIMS].get(claim_name)
            if not allocation_of(claim):
                yield f"pod {name} is bound, and its claim {entry} is not allocated"
            elif uid(pod) not in consumers_of(claim):
                yield f"pod {name} is bound, and its claim {entry} is not reserved for it"
            elif not is_available(claim, node_of(pod)):
                yield f"pod {name} is bound where its claim {entry} is not available"


def _changed_in_use(state, old, write):
    if write.kind == CLAIMS and allocation_of(old) not in (None, allocation_of(write.obj)):
        for name, pod in state[PODS].items():
            if is_running(pod) and write.name in claim_names(pod).values():
                yield f"claim {write.name} lost its allocation while pod {name} ran"


def _bound_too_soon(state, old, write):
    """Of the first member that dra binds. Another may just have been deleted."""
    pod = write.obj
    if not (write.kind == PODS and old and pod and gang_of(pod) and node_of(pod) != node_of(old)):
        return
    members = gangs(state)[gang_of(pod)]
    deleted = any(each["metadata"].get("deletionTimestamp") for each in members)
    is_first = sum(bool(node_of(each)) for each in members) == 1
    if pod["spec"]["schedulerName"] != "dra-scheduler" or deleted or not is_first:
        return
    for member in members if len(members) == size_of_gang(pod) else ():
        for entry, name in claim_names(member).items():
            if not allocation_of(state[CLAIMS].get(name)):
                other = member["metadata"]["name"]
                yield f"pod {write.name} is bound before the claim {entry} of {other} is allocated"


def check_ledger(writes, entries):
    """The fabric backs each allocation for as long as it stands."""
    found = []
    # An entry comes after the write whose revision it carries.
    steps = [(write.revision, 0, write) for write in writes if write.kind == CLAIMS]
    steps += [(entry.revision, 1, entry) for entry in entries]
    state, booked, standing = State(), {}, set()
    for revision, is_entry, step in sorted(steps, key=lambda step: step[:2]):
        if is_entry:
            booked[step.uid] = step.devices
        else:
            state.apply(step)
        now = {
            f"claim {name} has {device}, and the ledger does not say so"
            for name, claim in state[CLAIMS].items()
            for driver, device in devices_of(claim)
            if driver == DRIVER and device not in booked.get(uid(claim), ())
        }
        found += [f"revision {revision}: {text}" for text in sorted(now - standing)]
        standing = now
    return found


def check_turns(where, actors):
    """A process that has been succeeded never acts again."""
    turns = Counter(actor for actor, _ in groupby(actors))
    return [f"{where}: {actor} acted after another had" for actor, n in turns.items() if n > 1]


def check_at_rest(state, held, late=frozenset(), limits=None):
    """Some time after the last fault, nothing is half done and no pod that fits waits.

    The `late` devices may stay taken until the next `reconcile`.
    """
    running = {name: pod for name, pod in state[PODS].items() if is_running(pod)}
    running_uids = set(map(uid, running.values()))
    found = [f"the context of pod {name} is left" for name in state[CONTEXTS] if name in running]
    allocated = {}
    in_use = {name for pod in running.values() for name in claim_names(pod).values()}
    for name, claim in state[CLAIMS].items():
        if is_extended(claim) and name not in in_use:
            found.append(f"claim {name} was made for extended resources, and no pod runs with it")
        if consumers_of(claim) - running_uids:
            found.append(f"claim {name} is reserved for a pod that does not run")
        if allocation_of(claim):
            allocated[uid(claim)] = {device for _, device in devices_of(claim)}
        elif f"{DRIVER}/deletion-protection" in claim["metadata"].get("finalizers", ()):
            found.append(f"claim {name} has the driver's finalizer and no allocation")
    late = late - {d for owner in held for d in held[owner] if d in allocated.get(owner, ())}
    for owner, devices in held.items():
        if leaked := sorted({*devices} - allocated.get(owner, set()) - late):
            found.append(f"the ledger has leaked {leaked}")
    for name, pod in state[PODS].items():
        waits = not node_of(pod) and _is_within(limits or {}, state, in_use, pod)
        nodes = [n for n in NODES if waits and _fits(state, running, late, pod, n)]
        if nodes and not gang_of(pod):
            found.append(f"pod {name} waits, and fits on {nodes[0]}")
    for name, members in gangs(state).items():
        allowed = _is_within(limits or {}, state, in_use, members[0], size_of_gang(members[0]))
        texts = _gang_at_rest(state, running, late, members, allowed)
        found += [f"gang {name} {text}" for text in texts]
    return found


def _gang_at_rest(state, running, late, members, within_limits):
    """Its members are alike, and each node is a rack."""
    first, nodes = members[0], [node_of(each) for each in members if node_of(each)]
    size, within = size_of_gang(first), GANG_WITHIN in first["metadata"]["annotations"]
    if nodes:
        if len(nodes) < size:
            yield f"is half placed: {len(nodes)} of {size}"
        if within and len(set(nodes)) > 1:
            yield "is in several racks"
        return
    for name in (name for each in members for name in claim_names(each).values()):
        if allocation_of(state[CLAIMS].get(name)):
            yield f"waits, and holds the claim {name}"
    room = [
        sum(_fits(state, running, late, first, node, n + 1) for n in range(size)) for node in NODES
    ]
    if within_limits and len(members) >= size <= (max(room) if within else sum(room)):
        yield "waits, and fits"


def _is_within(limits, state, in_use, pod, copies=1):
    held = held_by_kind(map(state[CLAIMS].get, in_use))
    for entry, name in claim_names(pod).items():
        kind, count = entry.split("-")[:2]
        held[kind] += 0 if name in in_use else int(count) * copies
    return all(held[kind] <= limit for kind, limit in limits.items())


def _fits(state, running, late, pod, node, copies=1):
    """Only running pods have a right to anything. A claim's name in its pod is KIND-COUNT."""
    neighbours = [other for other in running.values() if node_of(other) == node]
    in_use = {name for other in running.values() for name in claim_names(other).values()}
    wanted = Counter(port=sum(device.startswith(f"{node}-") for device in late))
    for entry, name in claim_names(pod).items():
        if name not in in_use:
            kind, count = entry.split("-")[:2]
            wanted[kind] += int(count) * copies
        elif not any(name in claim_names(other).values() for other in neighbours):
            return False
    for name in in_use:
        for _, device in devices_of(state[CLAIMS].get(name)):
            wanted[device.split("-")[1]] += device.startswith(f"{node}-")
    cpus = sum(_cpus(each) for each in (*[pod] * copies, *neighbours))
    return cpus <= CPUS_PER_NODE and all(count <= DEVICES_PER_NODE for count in wanted.values())


def _cpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def check_empty(state, held):
    """Once all pods and claims have been deleted."""
    left = [f"{kind}/{name} is left" for kind in (PODS, CLAIMS, CONTEXTS) for name in state[kind]]
    return left + [f"the ledger has leaked {devices}" for devices in held.values()]
