"""Back-off, and how long refusals last."""

import asyncio

import pytest

from dra import Node
from dra.controller.refusals import RefusedNodes
from dra.controller.retries import ClaimBackoff, Debouncer, RetryAfter

NODE = Node("n1", {"rack": "a"})


@pytest.mark.parametrize(
    ("took", "pauses"),
    [
        (0, [0.25, 0.5, 1, 2, 4, 8, 16, 32, 60, 60]),
        (10, [0.25, 0.5, 10, 20, 40, 80, 160, 300, 300]),
    ],
)
async def test_a_slow_failure_that_repeats_waits_longer(took, pauses):
    backoff = ClaimBackoff()
    assert [backoff.note("allocate", ["a"], took).seconds for _ in pauses] == pauses
    with pytest.raises(RetryAfter):
        backoff.check("allocate", ["b", "a"])
    backoff.check("deallocate", ["a"])
    assert backoff.keeps_failing("allocate", ["a"])
    backoff.keep_only({"b"})
    assert not backoff.keeps_failing("allocate", ["a"])


def refused(now=0):
    refusals = RefusedNodes(lifetime=60)
    refusals.refresh("terms", now)
    refusals.add(NODE, "full", now)
    return refusals


def test_refusals_last_until_a_whole_lifetime_passes_without_another():
    refusals = refused()
    refusals.add(Node("n2"), "full", 50)
    refusals.refresh("terms", 109)
    assert refusals.reason(NODE) == "full"
    assert refusals.reason(Node("n1", {"rack": "b"})) is None
    refusals.refresh("terms", 110)
    assert refusals.reason(NODE) is None


def test_an_edit_drops_refusals_and_moves_the_epoch():
    refusals = refused()
    epoch = refusals.epoch
    assert (refusals.refresh("terms", 1), refusals.epoch) == (False, epoch)
    assert refusals.refresh("edited", 1)
    assert refusals.reason(NODE) is None
    assert refusals.epoch != epoch


def test_rollbacks_of_other_pods_count_at_once_and_then_ever_more_slowly():
    refusals, now, pauses = refused(), 0, []
    for _ in range(14):
        refusals.other_rolled_back(now)
        pauses.append(refusals.due - now)
        refusals.refresh("terms", now := refusals.due)
        assert refusals.reason(NODE) is None
        refusals.add(NODE, "full", now)
    assert pauses[0] == 0
    assert pauses[-1] >= 30
    refusals.capacity_grew()
    refusals.other_rolled_back(now)
    assert refusals.due == now


def test_doubted_refusals_last_until_the_pod_stops_trying_other_nodes():
    refusals = refused()
    refusals.doubt(other_failed=True)
    for now in range(1, 10):
        refusals.refresh("terms", now)
        refusals.add(Node(f"other-{now}"), "full", now)
    assert (refusals.reason(NODE), refusals.due) == ("full", 11)


def test_pods_that_are_refused_side_by_side_try_again_ever_more_slowly():
    refusals, now, pauses = refused(), 0, []
    for _ in range(7):
        refusals.doubt(other_failed=False)
        pauses.append(refusals.due - now)
        refusals.refresh("terms", now := refusals.due)
        assert refusals.reason(NODE) is None
        refusals.add(NODE, "full", now)
    assert pauses[0] <= 3 and pauses[-1] == pytest.approx(60)


async def test_a_debouncer_merges_requests_slows_down_and_recovers(monkeypatch):
    clock, due = [0.0], []
    damper = Debouncer(lambda: None, longest=1.0)
    with monkeypatch.context() as patch:
        patch.setattr("dra.controller.retries.now", lambda: clock[0])
        patch.setattr(asyncio.get_running_loop(), "call_at", lambda when, _: due.append(when))
        for clock[0] in (0, 0.1, 0.25, 0.75, 1.75, 10):
            damper.request()
    assert due == [0.25, 0.75, 1.75, 2.75, 10.25]
