"""The ready-made check passes a sound allocator, and names the fault of each broken one."""

import asyncio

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
        self.owners = {c.allocation.devices["default"][0]: c.uid for c in allocated}

    async def allocate(self, claims, node):
        return [Allocation({"default": [self.owned(c) or self.take(c)]}) for c in claims]

    async def deallocate(self, claim):
        self.owners.pop(self.owned(claim), None)

    def owned(self, claim):
        return next((name for name, uid in self.owners.items() if uid == claim.uid), None)

    def take(self, claim):
        for name in (f"d{i}" for i in range(self.size)):
            if name not in self.owners:
                self.owners[name] = claim.uid
                return name
        raise Unsuitable("full")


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
        return [Allocation({"default": [self.take(claim)]}) for claim in claims]


class TakesAgainIfItCan(Sound):
    async def allocate(self, claims, node):
        if len(self.owners) < self.size:
            return await TakesAgain.allocate(self, claims, node)
        return await super().allocate(claims, node)


class InsistsOnKnowingTheClaim(Sound):
    async def deallocate(self, claim):
        del self.owners[self.owned(claim)]


class NeedsTheAllocation(Sound):
    async def deallocate(self, claim):
        if claim.allocation:
            await super().deallocate(claim)


class FreesAnything(Sound):
    async def deallocate(self, claim):
        self.owners.pop(self.owned(claim) or "d0", None)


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


@pytest.mark.parametrize("allocator", [Sound, Unlimited, One, StartsPlainly])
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
