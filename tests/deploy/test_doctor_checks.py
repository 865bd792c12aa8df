"""The doctor's checks that need no cluster to tell their cases apart."""

import pytest

from dra.api import kinds
from dra.doctor.classes import check_negotiated_classes
from dra.doctor.cluster_state import ClusterState
from dra.kube.fence import Fences
from dra.kube.installation import ChartDeployment, ListedLease
from dra.kube.served import Served

DRIVER = "fabric.example.com"
CLASS = kinds.RESOURCE_CLASS.model.model_validate({"metadata": {"name": "c"}, "driverName": DRIVER})
HELD = ListedLease.model_validate(
    {
        "metadata": {"name": f"dra-controller-{DRIVER}"},
        "spec": {"holderIdentity": "a-replica", "renewTime": "2030-01-01T00:00:00Z"},
    }
)
CONTROLLER = ChartDeployment.model_validate(
    {
        "metadata": {"name": "controller", "annotations": {"dra.internal/driver": DRIVER}},
        "spec": {"template": {"spec": {"containers": [{"command": ["dra", "controller"]}]}}},
    }
)


@pytest.mark.parametrize(
    ("fenced", "programs", "checks"),
    [
        ({DRIVER}, [], ["fence"]),
        ({DRIVER}, [CONTROLLER], []),
        ({DRIVER}, None, []),
        (set(), [], []),
        (None, [], []),
    ],
)
def test_a_fenced_driver_needs_its_controller_in_the_chart(fenced, programs, checks):
    objects = {kinds.RESOURCE_CLASS: {"c": CLASS}}
    fences = None if fenced is None else Fences(frozenset(fenced))
    state = ClusterState(
        Served("1.34.0", {}), 0, objects, programs=programs, leases=[HELD], fences=fences
    )
    assert [finding.check for finding in check_negotiated_classes(state)] == checks
