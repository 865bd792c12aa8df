"""Finds owned drivers that the cluster does not have, such as a misspelt one."""

from dra.api import kinds
from dra.doctor.cluster_state import ClusterState
from dra.doctor.findings import Finding, Results
from dra.kube.driver_names import unknown_drivers


def check_owned_drivers(state: ClusterState) -> Results:
    sources = (kinds.SLICE, kinds.DEVICE_CLASS, kinds.RESOURCE_CLASS)
    if kinds.SLICE not in state.served or not state.sees(*sources):
        return
    listed = {driver for each in state.running("scheduler") for driver in each.option("--own")}
    present = {
        *(each.spec.driver for each in state.all(kinds.SLICE).values()),
        *(each.driver_name for each in state.all(kinds.RESOURCE_CLASS).values()),
        *(each.spec.controller for each in state.all(kinds.CLAIM).values() if each.spec.controller),
        *(each.driver for each in state.running("controller")),
    }
    classes = state.all(kinds.DEVICE_CLASS).values()
    for each in unknown_drivers(listed | state.fenced, present, classes):
        if not each.nearest:
            yield each.problem
            continue
        remedy = (
            f"If you meant {each.nearest}, correct the chart's ownedDrivers. Otherwise install "
            f"{each.name}, or take it out."
        )
        yield Finding("fence", f"driver {each.name}", each.problem, remedy)
