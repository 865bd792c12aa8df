"""Random objects for a snapshot, and all that a cycle can learn from one."""

from dra.api.claims import PUBLISHED_FINALIZER
from dra.api.convert import decode_object
from dra.scheduler.framework import kinds
from tests.scheduler.plugins.rules import shapes
from tests.scheduler.support import (
    GPU,
    claim,
    decision_of,
    gpus,
    model,
    node,
    pod,
)

CLASS = model("DeviceClass", "gpu")
IN_NS = {"namespace": "ns"}
STORAGE = [
    decode_object(each)
    for each in (
        shapes.storage_class("local"),
        *(shapes.claim(f"data{n}", "local", metadata=IN_NS) for n in range(4)),
        *(shapes.volume(f"disk{n}", "local") | {"status": {"phase": "Available"}} for n in (0, 1)),
    )
]


def allocated(name, node_name, device, *pods):
    result = {"request": "gpu", "driver": GPU, "pool": node_name, "device": f"gpu-{device}"}
    consumers = [{"resource": "pods", "name": each, "uid": f"Pod-{each}"} for each in pods]
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": consumers}
    return claim(name, metadata={"finalizers": [PUBLISHED_FINALIZER]}, status=status)


def random_object(rng):
    name, where = f"o{rng.randrange(10)}", f"n{rng.randrange(5)}"
    taints = [{"key": "t", "effect": "NoSchedule"}] * (rng.random() < 0.2)
    phase = {"phase": rng.choice(["Running"] * 5 + ["Succeeded"])}
    leaving = {"deletionTimestamp": "2026-01-01T00:00:00Z"} if rng.random() < 0.2 else {}
    return rng.choice(
        [
            node(where, {"zone": rng.choice("ab")}, rng.choice([2, 4]), taints=taints),
            gpus(where, rng.randrange(4)),
            pod(name, rng.randrange(3), [name], leaving, phase, nodeName=where),
            pod(name, 1, [name], status={"nominatedNodeName": rng.choice(["", where])}),
            claim(name),
            allocated(name, where, rng.randrange(3), *rng.choice([[], [name], [name, "o1"]])),
        ]
    )


def observed(snapshot, profile):
    probes = [
        pod("probe", cpu, ["probe"], nodeSelector=z) for cpu in (1, 3) for z in ({}, {"zone": "a"})
    ]
    feasible = []
    for probe in probes:
        with snapshot.transaction():
            snapshot.put(probe)
            decision = decision_of(profile, probe, 0)
        feasible.append((set(snapshot.index.names(decision.state.feasible)), decision.code))
    return (
        feasible,
        {name: (n.allocatable, n.requested, set(n.pods)) for name, n in snapshot.nodes.items()},
        {
            uid: (info.pod, info.requests, info.nominated_node, info.assumed, info.evicted)
            for uid, info in snapshot.pods.items()
        },
        snapshot.nominees.keys(),
        snapshot.claim_users,
        snapshot.claims.current,
        snapshot.claims.unheld,
        snapshot.devices.ledger.claims,
        snapshot.objects(kinds.VOLUME),
        # What is left of these would show only later.
        snapshot._volumes._assumed,
        snapshot.claims._assumed,
    )
