"""Selectors that fail on some devices, or on all."""

import pytest

from dra.devices.placement.placer import DemandError
from tests.support.device_bench import Bench, claim, device, exact, holding, node_slice
from tests.support.random_devices import GPU

NEW, OLD = device("new", model="x"), device("old")
WANTED = 'model == "x"'


@pytest.mark.parametrize("devices", [[NEW, OLD], [OLD, NEW]])
def test_a_device_on_which_a_selector_fails_does_not_match_and_gives_one_warning(devices):
    bench = Bench.of(node_slice("a", devices), node_slice("b", devices), node_slice("c", [OLD]))
    wanted = claim("training", gpu=exact(1, WANTED))
    assert bench.fits(wanted) == {"a", "b"}
    [(kind, message)] = bench.survey(wanted).warnings.items()
    assert kind == "SelectorFailed"
    for part in ("claim training, request gpu: selectors[0]", "/old", '"model" in device'):
        assert part in message
    assert bench.place(wanted) == ("a", ["new"])


def test_a_guarded_selector_gives_no_warning():
    bench = Bench.of(node_slice("a", [NEW, OLD]))
    assert bench.survey(claim(gpu=exact(1, '?model.orValue("") == "x"'))).warnings == {}


def test_the_failure_is_the_reason_if_too_few_devices_match():
    bench = Bench.of(node_slice("a", [NEW]), node_slice("b", [OLD]))
    reason = bench.explain(claim(gpu=exact(2, WANTED)))
    assert f"selectors[0] failed on device {GPU}/b/old" in reason.describe(None)
    assert "selector" in reason.remedy and not reason.resolvable
    # Asked about alone, a node on which it always fails is still only refused.
    assert "failed on device" in bench.allocate("b", claim(gpu=exact(1, WANTED))).describe(None)


def test_the_failure_does_not_hide_that_a_release_would_help():
    bench = Bench.of(node_slice("a", [NEW, OLD]), held=[holding("h", "a", "new", pod="first")])
    reason = bench.explain(claim(gpu=exact(1, WANTED)))
    assert reason.resolvable
    assert "held by default/first" in reason.describe(None)
    assert f"failed on device {GPU}/a/old" in reason.describe(None)


def test_the_failure_is_not_the_reason_for_another_request():
    bench = Bench.of(node_slice("a", [NEW, OLD]))
    assert "failed" not in bench.explain(claim(few=exact(1, WANTED), many=3)).describe(None)


@pytest.mark.parametrize(
    "request_",
    [exact("all", WANTED), exact(1, "modle == 1"), [exact(1), exact(1, "modle == 1")]],
    ids=["all", "typo", "typo in an alternative that is not needed"],
)
def test_the_failure_ends_the_attempt(request_):
    # The class keeps the selector from being tried on the other driver's device.
    bench = Bench.of(node_slice("a", [NEW, OLD]), node_slice("a", [NEW], "other.io"))
    with pytest.raises(
        DemandError, match=r"claim c, request gpu.*: selectors\[0\] failed on device"
    ):
        bench.survey(claim(gpu=request_))
    with pytest.raises(DemandError):
        bench.allocate("a", claim(gpu=request_))
