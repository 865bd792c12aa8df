"""The ready-made check passes a sound allocator, and names the fault of each broken one."""

import asyncio
from contextlib import suppress

import pytest

from dra import Allocation, Allocator, Unsuitable
from dra.controller.hooks import HookCaller
from dra.testing import check_allocator


class Sound(Allocator):
    driver = "sound.example.com"
    size = 4

    def __init__(self):
        self.owners = {}

    async def restore(self, allocated):
        self.owners = {name: c.uid for c in allocated for name in c.allocation.devices["default"]}

    async def allocate(self, claims, node):
        return [Allocation({"default": self.owned(c) or self.take(c)}) for c in claims]

    async def deallocate(self, claim):
        for name in self.owned(claim):
            del self.owners[name]

    def owned(self, claim):
        return [name for name, uid in self.owners.items() if uid == claim.uid]

    def pick(self, claim):
        free = [name for i in range(self.size) if (name := f"d{i}") not in self.owners]
        if len(free) < claim.requests[0].count:
            raise Unsuitable("full")
        return free[: claim.requests[0].count]

    def take(self, claim):
        names = self.pick(claim)
        self.owners |= dict.fromkeys(names, claim.uid)
        return names


class Unlimited(Sound):
    size = 1000


class One(Sound):
    size = 1


class StartsPlainly(Sound):
    size = 0

    def start(self):
        self.size = 2

    def close(self):
        self.size = 0


class TakesAgain(Sound):
    async def allocate(self, claims, node):
        return [Allocation({"default": self.take(claim)}) for claim in claims]


class TakesAgainIfItCan(Sound):
    async def allocate(self, claims, node):
        if len(self.owners) < self.size:
            return await TakesAgain.allocate(self, claims, node)
        return await super().allocate(claims, node)


class InsistsOnKnowingTheClaim(Sound):
    async def deallocate(self, claim):
        del self.owners[min(self.owned(claim), default=None)]


class NeedsTheAllocation(Sound):
    async def deallocate(self, claim):
        if claim.allocation:
            await super().deallocate(claim)


class FreesAnything(Sound):
    async def deallocate(self, claim):
        self.owners.pop(min(self.owned(claim), default="d0"), None)


class NeverFrees(Sound):
    async def deallocate(self, claim):
        pass


class Forgets(Sound):
    async def restore(self, allocated):
        pass


class ForgetsWithoutLimit(Forgets):
    size = 1000


class RestoresUnderOtherKeys(Sound):
    async def restore(self, allocated):
        self.owners = {c.allocation.devices["default"][0]: c.name for c in allocated}


class BadNames(Sound):
    async def allocate(self, claims, node):
        return [Allocation({"default": [""]})]


class Hangs(Sound):
    timeout = 0.01

    async def allocate(self, claims, node):
        await asyncio.Event().wait()


class Empty(Sound):
    size = 0


class IgnoresCount(Sound):
    def pick(self, claim):
        return super().pick(claim)[:1]


class BooksOneDevice(Sound):
    def take(self, claim):
        names = self.pick(claim)
        self.owners[names[0]] = claim.uid
        return names


class FreesOneDevice(Sound):
    async def deallocate(self, claim):
        self.owners.pop(min(self.owned(claim), default=None), None)


class ServesTheFirstClaim(Sound):
    async def allocate(self, claims, node):
        return await super().allocate(claims[:1], node)


class GivesAllClaimsTheSame(Sound):
    async def allocate(self, claims, node):
        return await super().allocate(claims[:1], node) * len(claims)


class NeedsANode(Sound):
    async def allocate(self, claims, node):
        self.last_node = node.name
        return await super().allocate(claims, node)


class RefusesWhatItCannotServe(Sound):
    async def allocate(self, claims, node):
        if node is None or len(claims) > 1 or claims[0].requests[0].count > 1:
            raise Unsuitable("one device for a pod")
        return await super().allocate(claims, node)


class TrustsItsAdvice(Sound):
    async def unsuitable_nodes(self, claims, nodes):
        wanted = sum(claim.requests[0].count for claim in claims)
        return {node.name: "full" for node in nodes if len(self.owners) + wanted > self.size}

    def pick(self, claim):
        return ["d0"] if len(self.owners) == self.size else super().pick(claim)


class RaisesInMakeRoom(Sound):
    async def make_room(self, claims, nodes, candidates):
        return {node.name: [c for c in candidates if c.pod.priority < 0] for node in nodes}


class NamesVictimsByUid(Sound):
    async def make_room(self, claims, nodes, candidates):
        return {node.name: [candidates[0].uid] for node in nodes}


class FreesInMakeRoom(Sound):
    async def make_room(self, claims, nodes, candidates):
        await self.deallocate(candidates[0])
        return {node.name: candidates[:1] for node in nodes}


class Slow(Sound):
    concurrency = 8

    async def allocate(self, claims, node):
        allocations = await super().allocate(claims, node)
        await asyncio.sleep(0.001)
        return allocations

    async def deallocate(self, claim):
        await asyncio.sleep(0.001)
        await super().deallocate(claim)


class NamesTheOwnerLast(Sound):
    async def allocate(self, claims, node):
        for claim in (claim for claim in claims if not self.owned(claim)):
            names = self.pick(claim)
            self.owners |= dict.fromkeys(names, "attaching")
            await asyncio.sleep(0.001)
            self.owners |= dict.fromkeys(names, claim.uid)
        return await super().allocate(claims, node)


class ForgetsTheOwnerFirst(Sound):
    async def deallocate(self, claim):
        for name in self.owned(claim):
            self.owners[name] = "detaching"
            await asyncio.sleep(0.001)
            del self.owners[name]


class LandsLate(Sound):
    """Like a server, which goes on when its caller has given up."""

    async def allocate(self, claims, node):
        async def serve():
            await asyncio.sleep(0.002)
            with suppress(Unsuitable):
                return await Sound.allocate(self, claims, node)

        if allocations := await asyncio.shield(serve()):
            return allocations
        raise Unsuitable("full")


class Reconciles(LandsLate):
    async def reconcile(self, claims):
        uids = {claim.uid for claim in claims}
        self.owners = {name: uid for name, uid in self.owners.items() if uid in uids}


class ReconcilesBusyClaims(Reconciles):
    async def reconcile(self, claims):
        await super().reconcile([claim for claim in claims if claim.allocation])


class BooksAfterWaiting(Sound):
    async def allocate(self, claims, node):
        allocations = []
        for claim in claims:
            names = self.owned(claim) or self.pick(claim)
            await asyncio.sleep(0)
            self.owners |= dict.fromkeys(names, claim.uid)
            allocations.append(Allocation({"default": names}))
        return allocations


class RacesToAllocate(BooksAfterWaiting):
    concurrency = 2


class RacesToDeallocate(Sound):
    concurrency = 2

    async def deallocate(self, claim):
        others = {name: uid for name, uid in self.owners.items() if uid != claim.uid}
        if len(others) < len(self.owners):
            await asyncio.sleep(0)
            self.owners = others


@pytest.mark.parametrize(
    "allocator",
    [
        Sound,
        Unlimited,
        One,
        StartsPlainly,
        RefusesWhatItCannotServe,
        Slow,
        Reconciles,
        BooksAfterWaiting,
    ],
)
async def test_a_sound_allocator_passes_and_is_left_empty(allocator):
    made = []
    await check_allocator(lambda: made.append(allocator()) or made[-1])
    assert len(made) == 2
    assert made[-1].owners == {}


@pytest.mark.parametrize(
    ("allocator", "complaint"),
    [
        (TakesAgain, "a repeated allocate was refused"),
        (TakesAgainIfItCan, "4 claims fitted at first, but 3 after allocating one of them twice"),
        (InsistsOnKnowingTheClaim, "deallocate of a claim that was never allocated failed: KeyE"),
        (NeedsTheAllocation, "but 0 after deallocating each by its UID alone"),
        (FreesAnything, "but 5 after deallocating a claim that was never allocated"),
        (NeverFrees, "but 0 after deallocating each twice"),
        (Forgets, "but 6 after a restart"),
        (ForgetsWithoutLimit, "a device has two owners after a restart"),
        (RestoresUnderOtherKeys, "but 2 after deallocating the claims from before a restart"),
        (BadNames, "returned the device name ''"),
        (Hangs, "allocate failed: TimeoutError"),
        (Empty, r"not one claim fits \(full\)"),
        (IgnoresCount, "count 2, it returned 1 devices .* asks for 2. Book and return request.c"),
        (BooksOneDevice, "two owners after a claim with count 2. Book and return request.count"),
        (FreesOneDevice, "but 2 after deallocating a claim with count 2"),
        (ServesTheFirstClaim, "returned 1 allocations for 2 claims. .* for each of `claims`"),
        (GivesAllClaimsTheSame, "two owners after two claims in one call"),
        (NeedsANode, "given node=None, allocate failed: AttributeError.* or raise Unsuitable"),
        (TrustsItsAdvice, "two owners after an allocate on a full node. Let allocate check again"),
        (RaisesInMakeRoom, "make_room failed: AttributeError.* Let make_room return"),
        (NamesVictimsByUid, "make_room returned an unusable dict"),
        (FreesInMakeRoom, "but 5 after make_room. .* free nothing"),
        (NamesTheOwnerLast, "after cancelling allocate .* Record claim.uid with a device before"),
        (ForgetsTheOwnerFirst, "after cancelling deallocate .* only once it is free"),
        (LandsLate, "after cancelling allocate .* let reconcile free"),
        (ReconcilesBusyClaims, "but 8 after reconcile with claims that are being worked on"),
        (RacesToAllocate, "after 2 calls at once. Book a device before the first await"),
        (RacesToDeallocate, "after 2 calls at once"),
    ],
)
async def test_a_broken_allocator_fails(allocator, complaint):
    with pytest.raises(AssertionError, match=complaint):
        await check_allocator(allocator)


async def test_the_controller_takes_a_plain_start_and_close_too():
    hooks = HookCaller(allocator := StartsPlainly(), recorder=None)
    await hooks.start()
    assert allocator.size == 2
    await hooks.close()
    assert allocator.size == 0
