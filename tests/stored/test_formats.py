"""What a release has stored, every later one must open whole."""

import pytest

from dra import Allocation
from dra.api.base import ObjectMeta
from dra.api.cluster import Node
from dra.api.convert import decode_object
from dra.controller.results import to_allocation
from dra.fleet import desired_state
from dra.fleet.choice import Candidate
from dra.fleet.fit import Fit
from dra.fleet.resources import Placement, PlacementBinding
from dra.fleet.workload import stored_workload
from dra.node import AllocatedDevice, Claim, Request
from dra.node.claims import view
from dra.scheduler.framework import Code, Status
from tests.support.stored import SAMPLES, content

DRIVER = "d.example.com"


@pytest.mark.parametrize("name", ["claim-v1", "claim-v1alpha3", "claim-v1alpha2"])
def test_an_allocation_reaches_its_allocator_and_its_node_driver(name):
    claim = decode_object(SAMPLES[name])
    allocation = claim.status.allocation
    assert (claim.immediate, claim.finalizing_drivers) == (True, [DRIVER])
    assert allocation.negotiated_by == DRIVER
    assert to_allocation(allocation) == Allocation(
        {"default": ["a", "rack/B_1"]}, {"k": [1]}, ["n1"], shareable=False
    )
    devices = AllocatedDevice("negotiated", "a"), AllocatedDevice("negotiated", "rack/B_1")
    assert view(claim, "u1", DRIVER, Node(metadata=ObjectMeta(name="n1"))) == Claim(
        "u1", "ns", "c", (Request("default", devices, {"rate": 2}),), {"k": [1]}
    )


def test_a_drivers_advice():
    advice = decode_object(SAMPLES["context"]).advice(DRIVER)
    assert (advice.reason_for("n2"), advice.room, advice.epoch) == ("full", {"n2": ("u2",)}, "7")


@pytest.mark.parametrize("name", ["class", "context", "placement", "fixed-placement", "binding"])
def test_no_field_of_a_custom_resource_is_lost(name):
    """tests/fleet/test_clusters.py checks the same of the CRDs."""
    sample = SAMPLES[name]
    model = {"Placement": Placement, "PlacementBinding": PlacementBinding}.get(sample["kind"])
    opened = model.model_validate(sample) if model else decode_object(sample)
    assert content(opened.wire()) == content(sample)


def test_a_binding_stays_current_and_keeps_its_name():
    placement = Placement.model_validate(SAMPLES["placement"])
    binding = PlacementBinding.model_validate(SAMPLES["binding"])
    assert Candidate("east", binding=binding).current(placement.spec)
    assert stored_workload(binding.spec.workload, "ns").written
    fit = Fit(Status(Code.SUCCESS, "not sure: why"), score=3, running=True)
    assert desired_state.binding_for(placement, Candidate("east", fit=fit), 4) == binding
