"""Checks of DeviceQuotas."""

from dra.api import kinds
from dra.devices.quotas.accounts import accounts_of
from dra.devices.quotas.problems import find_problems
from dra.doctor.cluster_state import ClusterState
from dra.doctor.findings import Finding, Results


def check_quotas(state: ClusterState) -> Results:
    quotas = state.all(kinds.QUOTA)
    if not (quotas and state.sees(kinds.SLICE, kinds.DEVICE_CLASS, kinds.RESOURCE_CLASS)):
        return
    classes = state.all(kinds.RESOURCE_CLASS), state.all(kinds.DEVICE_CLASS)
    accounts = {name: accounts_of(quota, *classes) for name, quota in quotas.items()}
    for each in find_problems(quotas.values(), accounts, state.devices):
        yield Finding("quotas", f"DeviceQuota {each.quota}", each.problem, each.remedy)
