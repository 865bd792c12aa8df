"""An allocator with books that outlive it, and the scheduler's half of the protocol, by hand."""

import asyncio
from collections import Counter

from dra import Allocation, Allocator, Unsuitable
from dra.api import kinds
from dra.api.claims import driver_finalizer
from dra.kube import Informer
from dra.kube.claims import ClaimWriter

DRIVER = "seats.example.com"
FINALIZER = driver_finalizer(DRIVER)


class Seats(Allocator):
    """Counts seats over all nodes. It has no lock, and yields between checking and taking.

    `before[hook, claim name]` is an async function that runs first in that call.
    """

    driver = DRIVER

    def __init__(self, seats=100, *, ledger=None, driver=DRIVER, refuses=(), bars=()):
        self.seats = seats
        self.ledger = {} if ledger is None else ledger
        self.driver = driver
        self.refuses = set(refuses)
        self.bars = set(bars)
        self.before = {}
        self.calls = []
        self.seen = {}
        self.restored = None

    def count(self, hook, name=None):
        return sum(call[0] == hook and name in (None, call[1]) for call in self.calls)

    def history(self, name):
        return [hook for hook, its, _ in self.calls if its == name and hook != "unsuitable_nodes"]

    async def restore(self, allocated):
        self.restored = allocated

    async def unsuitable_nodes(self, claims, nodes):
        await self._enter("unsuitable_nodes", claims, None)
        return {node.name: "barred" for node in nodes if node.name in self.bars}

    async def allocate(self, claims, node):
        await self._enter("allocate", claims, node and node.name)
        if node and node.name in self.refuses:
            raise Unsuitable("not here")
        wanted = Counter()
        for claim in claims:
            wanted[claim.uid] += sum(request.count for request in claim.requests)
        if sum((self.ledger | wanted).values()) > self.seats:
            raise Unsuitable("no seat left")
        await asyncio.sleep(0.01)
        self.ledger.update(wanted)
        return [self.allocation(claim) for claim in claims]

    def allocation(self, claim):
        devices = {r.name: [f"{r.name}-{i}" for i in range(r.count)] for r in claim.requests}
        return Allocation(devices)

    async def deallocate(self, claim):
        await self._enter("deallocate", [claim], None)
        self.ledger.pop(claim.uid, None)

    async def _enter(self, hook, claims, node):
        for claim in claims:
            self.calls.append((hook, claim.name, node))
            self.seen[hook, claim.name] = claim
            if act := self.before.get((hook, claim.name)):
                await act()


def uid(obj):
    return obj["metadata"]["uid"]


class Stage:
    """A cluster with the nodes n1, n2 and spare, and the class `seats`."""

    def __init__(self, cluster):
        self.cluster = cluster

    async def pod(self, name, *, select="", nodes=("n1", "n2"), pod=None, **claim):
        """A claim, a pod and its context, all of this name."""
        await self.cluster.add_claim(name, claim.pop("class_name", "seats"), **claim)
        made = await self.cluster.add_pod(name, {"entry": name}, **(pod or {}))
        await self.ask(made, nodes, select)
        return made

    async def ask(self, pod, nodes=("n1", "n2"), select=""):
        name = pod["metadata"]["name"]
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid(pod)}
        spec = {"potentialNodes": list(nodes)} | ({"selectedNode": select} if select else {})
        metadata = {"name": name, "ownerReferences": [owner | {"controller": True}]}
        await self.cluster.create(
            {"kind": "PodSchedulingContext", "metadata": metadata, "spec": spec}
        )

    async def select(self, name, node):
        context = {"kind": "PodSchedulingContext", "metadata": {"name": name}}
        await self.cluster.patch(context, {"spec": {"selectedNode": node or None}})

    async def roll_back(self, name):
        client = self.cluster.client
        await ClaimWriter(client, Informer(client, kinds.CLAIM)).release(await self.claim(name))

    async def claim(self, name):
        return await self.cluster.client.get(kinds.CLAIM, self.cluster.namespace, name)

    async def context(self, name):
        return await self.cluster.client.get(kinds.CONTEXT, self.cluster.namespace, name)

    async def answered(self, name, unsuitable, entry="entry"):
        """Wait for exactly this answer, and return the context."""

        async def answer():
            context = await self.context(name)
            found = context.answer(entry)
            assert found and set(found.unsuitable_nodes) == set(unsuitable), context.status
            return context

        return await self.cluster.wait_for(answer)

    async def reason(self, name, containing, node="n1"):
        async def advised():
            reason = (await self.context(name)).advice(DRIVER).reason_for(node)
            assert containing in reason, reason
            return reason

        return await self.cluster.wait_for(advised)

    async def warning(self, name, containing):
        """Wait for a Warning event on the claim, and return it."""
        claim = await self.cluster.get("ResourceClaim", name)

        async def warned():
            events = [e for e in await self.cluster.events(claim) if e["type"] == "Warning"]
            return [event for event in events if containing in event["message"]][0]  # noqa: RUF015

        return await self.cluster.wait_for(warned)

    async def reported(self, name, kind, **fields):
        """Wait for such a report on the claim, and return it."""

        async def found():
            report = kind.of(await self.claim(name))
            assert report and fields.items() <= dict(report).items(), report
            return report

        return await self.cluster.wait_for(found)

    async def not_reported(self, name, kind):
        async def absent():
            return kind.annotation not in (await self.claim(name)).metadata.annotations

        await self.cluster.wait_for(absent)

    async def caught_up(self, name="marker"):
        """Have one more pod served, so that the controller has seen what came before."""
        await self.pod(name, select="spare", nodes=())
        await self.cluster.allocated(name)
        await self.answered(name, ())
