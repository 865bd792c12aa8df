"""What docs/architecture.md calls stable. A name may be added here, but never taken away."""

import importlib
import json
from functools import reduce
from operator import getitem

import pytest
import typer

from dra.cli.app import app
from dra.controller.config import ControllerConfig
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework import Plugin, Status
from dra.scheduler.queue.signatures import Signatures
from tests.deploy.chart import CHART, ROOT
from tests.scheduler.support import decision_of, node, pod, profile_for

PUBLIC = {
    "dra": (
        "Allocation Allocator Claim DeallocationReason Device DevicePolicy Node PolicyRequest "
        "Request Unsuitable"
    ),
    "dra.node": (
        "AllocatedDevice Claim ClaimError ContainerEdits Device DeviceFile Driver InputError Mount "
        "NodeServer Partition Request Version configure_logging"
    ),
    "dra.scheduler.framework": (
        "Action ClusterEvent Code CycleState Handle NOMINATION NodeInfo Plugin Pod "
        "PostFilterResult Status kinds"
    ),
    "dra.testing": "Cluster ControlPlane Jaeger Kubelet check_allocator",
}

OPTIONS = {
    "demo": "--kubernetes",
    "scheduler": (
        "--config --policy --own --sole-scheduler --wasm "
        "--kubeconfig --context --listen --leader-elect "
        "--lease --lease-duration --log-format --log-level"
    ),
    "controller": (
        "--allocator --config --kubeconfig --context --listen --leader-elect --lease "
        "--lease-duration --log-format --log-level"
    ),
    "plan": "-f --filename --live --add-nodes --policy --config -o --output --kubeconfig --context",
    "defrag": (
        "-n --namespace -f --filename --apply --policy --config -o --output --kubeconfig --context"
    ),
    "explain": (
        "-n --namespace -f --filename --policy --config -o --output --kubeconfig --context"
    ),
    "status": "-f --filename --node --all -o --output --kubeconfig --context",
    "dashboard": "-f --filename --listen --policy --config --kubeconfig --context",
    "doctor": "--uninstall -o --output --kubeconfig --context",
    "place": (
        "-f --filename --pick --context --kubeconfig --timeout --policy --config -o --output"
    ),
    "fleet": (
        "--members --inventory --interval --timeout --config --policy --kubeconfig --context "
        "--listen --leader-elect --lease --lease-duration --log-format --log-level"
    ),
}

FIELDS = {
    "scheduler": (
        "profiles.schedulerName profiles.plugins.name profiles.plugins.settings "
        "profiles.plugins.enabled profiles.plugins.weight profiles.plugins.wasm policies.name "
        "policies.settings queue.initialBackoffSeconds queue.maxBackoffSeconds "
        "queue.sweepSeconds ownership.drivers ownership.holdSeconds ownership.retrySeconds "
        "ownership.soleScheduler"
    ),
    "controller": (
        "allocators.timeoutSeconds allocators.concurrency allocators.settings recheckSeconds"
    ),
    "chart": (
        "allowStrandedPods "
        "image imagePullSecrets ownedDrivers soleScheduler env scheduler.image scheduler.replicas "
        "scheduler.config scheduler.args scheduler.env scheduler.resources scheduler.volumes "
        "scheduler.volumeMounts scheduler.nodeSelector scheduler.tolerations "
        "scheduler.priorityClassName controllers.allocator controllers.driver "
        "controllers.parameterResources controllers.image controllers.replicas "
        "controllers.config controllers.args controllers.env controllers.resources "
        "controllers.volumes controllers.volumeMounts controllers.nodeSelector "
        "controllers.tolerations controllers.priorityClassName fleet.enabled "
        "fleet.membersSecret fleet.inventory fleet.image fleet.replicas fleet.config "
        "fleet.args fleet.env fleet.resources fleet.volumes fleet.volumeMounts "
        "fleet.nodeSelector fleet.tolerations fleet.priorityClassName sampleDriver.enabled "
        "sampleDriver.args jaeger.enabled jaeger.image"
    ),
}

METRICS = (
    "dra_events_dropped_total "
    "dra_allocator_call_duration_seconds dra_allocator_errors_total dra_allocator_up "
    "dra_claim_longest_wait_seconds dra_devices dra_leader dra_negotiated_devices "
    "dra_negotiation_rounds_total dra_node_errors_total dra_node_operation_duration_seconds "
    "dra_held_devices dra_quota_used_devices dra_quota_borrowed_devices "
    "dra_quota_guaranteed_devices dra_quota_limit_devices dra_quota_problems "
    "dra_overbooked_devices dra_preemptions_total dra_release_longest_wait_seconds "
    "dra_rollbacks_total dra_spans_dropped_total dra_wakeups_total scheduler_pending_pods "
    "scheduler_pod_scheduling_attempts scheduler_pod_scheduling_sli_duration_seconds "
    "scheduler_preemption_victims scheduler_schedule_attempts_total "
    "scheduler_scheduling_algorithm_duration_seconds "
    "scheduler_scheduling_attempt_duration_seconds scheduler_unschedulable_pods"
)


def fields(schema, node=None, path=""):
    """The dotted path of each field of a JSON schema."""
    node = schema if node is None else node
    if "$ref" in node:
        yield from fields(schema, reduce(getitem, node["$ref"].split("/")[1:], schema), path)
    for name, field in node.get("properties", {}).items():
        yield path + name
        yield from fields(schema, field, f"{path}{name}.")
    inner = (node.get("items"), node.get("additionalProperties"), *node.get("allOf", ()))
    for each in inner:
        if isinstance(each, dict):
            yield from fields(schema, each, path)


@pytest.mark.parametrize("package", PUBLIC)
def test_a_package_exports_exactly_its_public_names(package):
    module = importlib.import_module(package)
    assert sorted(module.__all__) == PUBLIC[package].split()
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_a_plugins_signature_is_found_under_that_name():
    class Teams(Plugin):
        def signature(self, pod):
            return pod.labels["team"]

        def filter(self, state, pod, node):
            return Status.unresolvable("no")

    waiting = pod("p", metadata={"labels": {"team": "a"}})
    profile = profile_for([node("n"), waiting], Teams())
    shared = Signatures(profile).shared(decision_of(profile, waiting, 0), None)
    assert "Teams" in shared.signature.plugins


@pytest.mark.parametrize("command", OPTIONS)
def test_a_command_keeps_its_options(command):
    parameters = typer.main.get_command(app).commands[command].params
    assert set(OPTIONS[command].split()) <= {option for each in parameters for option in each.opts}


@pytest.mark.parametrize("file", FIELDS)
def test_a_file_keeps_its_fields(file):
    schema = {
        "scheduler": SchedulerConfig.model_json_schema(),
        "controller": ControllerConfig.model_json_schema(),
        "chart": json.loads((CHART / "values.schema.json").read_text()),
    }[file]
    assert set(FIELDS[file].split()) <= set(fields(schema))


def test_no_metric_is_renamed():
    source = "".join(path.read_text() for path in (ROOT / "dra").rglob("*.py"))
    assert [name for name in METRICS.split() if f'"{name}"' not in source] == []
