"""Which call goes next. No time passes here: a test finishes each call itself."""

import random

import pytest

from dra.controller.slots import CALL_KINDS, CallSlots, Tier


def order_served(slots, running, waiting):
    """Finish one call after the other, and give the names in the order in which they started."""
    order = []
    while running:
        slots.finish(running.pop(0))
        for name, request in waiting.items():
            if request.holds_slot and name not in order:
                order.append(name)
                running.append(request)
    return order


async def test_undoing_goes_first_then_priority_then_age_and_last_what_keeps_failing():
    slots = CallSlots(1)
    running = [slots.request("allocate")]
    waiting = {
        "keeps failing": slots.request("allocate", Tier.LAST, priority=9),
        "young": slots.request("allocate", since=2),
        "old, tried again": slots.request("allocate", since=1),
        "urgent": slots.request("allocate", priority=5, since=3),
        "undo": slots.request("deallocate", Tier.FIRST),
    }
    assert slots.ahead_of(waiting["young"]) == 2
    assert order_served(slots, running, waiting) == [
        *("undo", "urgent", "old, tried again", "young", "keeps failing")
    ]


async def test_with_one_slot_releases_and_allocations_alternate():
    slots = CallSlots(1)
    running = [slots.request("deallocate")]
    waiting = {f"release {n}": slots.request("deallocate") for n in range(3)}
    waiting |= {f"pod {n}": slots.request("allocate") for n in range(2)}
    assert order_served(slots, running, waiting) == [
        *("pod 0", "release 0", "pod 1", "release 1", "release 2")
    ]


@pytest.mark.parametrize(("size", "most"), [(2, 1), (4, 3), (16, 12)])
async def test_releases_leave_slots_for_pods_that_come_later(size, most):
    slots = CallSlots(size)
    releases = [slots.request("deallocate", Tier.FIRST) for _ in range(20)]
    assert sum(each.holds_slot for each in releases) == most
    assert slots.request("allocate").holds_slot


async def test_a_backlog_of_pods_does_not_starve_a_release():
    slots = CallSlots(4)
    pods = [slots.request("allocate", priority=9) for _ in range(20)]
    release = slots.request("deallocate")
    slots.finish(pods[0])
    assert release.holds_slot


async def test_nothing_starts_while_reconcile_runs_and_it_waits_for_no_running_call():
    slots = CallSlots(4)
    slots.request("allocate")
    reconcile = slots.request("reconcile", Tier.FIRST)
    later = [slots.request("allocate"), slots.request("deallocate", Tier.FIRST)]
    assert (reconcile.holds_slot, [each.holds_slot for each in later]) == (True, [False, False])
    slots.finish(reconcile)
    assert all(each.holds_slot for each in later)


async def test_closing_withdraws_what_waits_and_leaves_what_runs():
    slots = CallSlots(1)
    running, waiting = slots.request("allocate"), slots.request("deallocate")
    slots.close()
    assert running.holds_slot
    slots.finish(running)
    assert [await waiting.granted, await slots.request("allocate").granted] == [False, False]


@pytest.mark.parametrize("seed", range(20))
async def test_no_slot_is_lost_or_given_twice_whatever_is_withdrawn_or_cancelled(seed):
    rng = random.Random(seed)
    slots, live = CallSlots(size := rng.randint(1, 6)), []
    for _ in range(400):
        if not live or rng.random() < 0.5:
            kind = rng.choices(CALL_KINDS, (10, 10, 1))[0]
            live.append(slots.request(kind, rng.choice(list(Tier)), rng.randint(0, 2)))
        elif rng.random() < 0.2:
            rng.choice([slots.withdraw, lambda each: each.granted.cancel()])(rng.choice(live))
        else:
            slots.finish(live.pop(rng.randrange(len(live))))
        running = [each.kind for each in live if each.holds_slot]
        waiting = [each.kind for each in live if not each.granted.done()]
        assert len(running) <= size
        assert size == 1 or running.count("deallocate") < size
        assert "allocate" not in waiting or len(running) == size or "reconcile" in running
