"""What is remembered of a nominee's devices follows every change, and does not outlive its use."""

import gc
import weakref

import pytest

from dra.api import kinds
from dra.scheduler.plugins.dynamic_resources.fit import ClaimFit
from tests.scheduler.plugins.preemption.scenes import Scene, reserved, uid
from tests.scheduler.support import carry_out, decision_of
from tests.support.device_bench import NOW, claim, exact, gpus, holding, model, node_slice
from tests.support.documents import document
from tests.support.random_devices import GPU, api_object, cel

NOMINATED = {"nominatedNodeName": "n"}


def nominated(**reach):
    scene = Scene()
    scene.node("n", gpus(2), labels={"fabric": "yes"}, **reach)
    scene.wanting("urgent", 5, 1, status=NOMINATED)
    scene.wanting("other", 1, 1)
    return scene.profile()


def held(snapshot, profile):
    """The devices that are kept for the pod `urgent`."""
    holds = decision_of(profile, snapshot.pods[uid("other")].pod, NOW).state[ClaimFit].holds
    allocations = [each.status.allocation for each, _ in holds.planned if each.name == "urgent"]
    return [result.device for each in allocations for result in each.devices.results]


def rival():
    scene = Scene()
    scene.wanting("rival", 9, 1, status=NOMINATED)
    return scene.objects[1:]


SECOND = cel(f'device.attributes["{GPU}"].index == 1')
TAINT = {"deviceSelector": {"device": "gpu-0"}, "taint": {"key": "k", "effect": "NoSchedule"}}
CHANGES = {
    "slice": [node_slice("n", gpus(2)[1:])],
    "class": [api_object("DeviceClass", "gpu", {"selectors": [SECOND]})],
    "taint rule": [api_object("DeviceTaintRule", "rule", TAINT)],
    "claim": [claim("urgent", gpu=exact(1, "index == 1"))],
    "allocation": [holding("by-hand", "n", "gpu-0")],
    "nominee": rival(),
}
FABRIC = {"matchExpressions": [{"key": "fabric", "operator": "Exists"}]}
ATTACHED = {"nodeName": None, "nodeSelector": {"nodeSelectorTerms": [FABRIC]}}


@pytest.mark.parametrize("reach", [{}, ATTACHED], ids=["local", "attached"])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_hold_moves_with_what_it_depends_on(change, reach):
    snapshot, profile = nominated(**reach)
    assert held(snapshot, profile) == ["gpu-0"]
    for raw in change:
        snapshot.put(model(raw))
    assert held(snapshot, profile) == ["gpu-1"]


def test_a_hold_ends_when_the_node_no_longer_reaches_the_devices():
    snapshot, profile = nominated(**ATTACHED)
    assert held(snapshot, profile) == ["gpu-0"]
    snapshot.put(model(document("Node", "n")))
    assert held(snapshot, profile) == []


def test_a_placed_nominee_keeps_no_past_allocation_alive():
    snapshot, profile = nominated()
    snapshot.put(past := model(reserved(holding("past", "n", "gpu-1"), ["other"])))
    result = weakref.ref(past.status.allocation.devices.results[0])
    assert held(snapshot, profile) == ["gpu-0"]
    urgent = snapshot.pods[uid("urgent")].pod
    carry_out(profile, decision_of(profile, urgent, NOW))
    snapshot.store(kinds.CLAIM, past.key, None)
    del past
    gc.collect()
    assert result() is None
