"""`dra explain`."""

import difflib
import sys
import time
from collections.abc import Sequence
from typing import Annotated

import typer

from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.cli.file_options import Format, OptionalFiles, Output
from dra.cli.options import ConfigFile, Context, Kubeconfig, Policies

PodName = Annotated[str, typer.Argument(metavar="POD", help="NAME, or NAMESPACE/NAME.")]
Namespace = Annotated[
    str | None,
    typer.Option("-n", "--namespace", help="The pod's namespace. By default, the context's."),
]


def explain(
    reference: PodName,
    namespace: Namespace = None,
    files: OptionalFiles = None,
    policies: Policies = None,
    config_file: ConfigFile = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a pod waits, and what would help."""
    from dra.cli import explain_view, terminal
    from dra.cli.reading import read_cluster, read_files
    from dra.runtime.config import load_config
    from dra.scheduler.claims.needs import claims_of
    from dra.scheduler.config import SchedulerConfig
    from dra.scheduler.offline import explanation
    from dra.scheduler.offline.planner import Planner
    from dra.scheduler.offline.simulation import snapshot_of

    namespace, name = _parse(reference, namespace or "")
    config = load_config(config_file, SchedulerConfig)
    if files:
        reading = read_files(files, kubeconfig, context)
    else:
        reading = read_cluster(kubeconfig, context, namespace=namespace, pod_name=name)
    pods = [obj for obj in reading.objects if isinstance(obj, Pod)]
    terminal.print_notes(f"not planned: {line}" for line in reading.unplanned)
    pod = _find(pods, namespace or reading.namespace, name)
    source = str(config_file or "--config")
    planner = Planner(snapshot_of(reading.objects), config, policies=policies or (), source=source)
    if reading.fences:
        from dra.scheduler.offline.cluster_ownership import adopt_ownership

        adopt_ownership(planner.snapshot, config, pod, reading.programs, reading.fences)
    terminal.print_notes([*reading.notes, *planner.notes])
    # One that was never in a cluster has no trace.
    claims = [c for c in claims_of(planner.snapshot, pod) if c.metadata.creation_timestamp]
    found = explanation.explain(
        planner, pod, time.time(), live=not files, hidden=reading.hidden, warnings=reading.warnings
    )
    # What was not planned could take the room that the pod is given.
    unplanned = reading.unplanned if found.outcome.node and not pod.spec.node_name else []
    found.remarks += (f"This may not hold, since the plan leaves out {line}." for line in unplanned)
    traces = [explain_view.trace_of(claim) for claim in claims]
    if output is Format.JSON:
        hidden = [kind.plural for kind in reading.hidden]
        added = {"hidden": hidden, "traces": traces, "unplanned": reading.unplanned}
        terminal.print_json(explain_view.as_json(found) | added)
    else:
        explain_view.print_explanation(terminal.console_on(sys.stdout), found, traces)
    raise typer.Exit(int(found.blocked or bool(unplanned)))


def _parse(reference: str, namespace: str) -> tuple[str, str]:
    prefix, _, name = reference.rpartition("/")
    if not name or "/" in prefix:
        raise InputError(f'"{reference}" does not name a pod. Give NAME, or NAMESPACE/NAME.')
    if prefix in ("pod", "pods"):  # As `kubectl get -o name` prints it.
        prefix = ""
    if prefix and namespace and prefix != namespace:
        raise InputError(f"{reference} and -n {namespace} name different namespaces. Give one.")
    return prefix or namespace, name


def _find(pods: Sequence[Pod], namespace: str, name: str) -> Pod:
    """Without a namespace, as for files: the only pod of that name, or the one in `default`."""
    named = [pod for pod in pods if pod.name == name]
    if len(named) == 1 and not namespace:
        return named[0]
    for pod in named:
        if pod.namespace == (namespace or "default"):
            return pod
    if not named:
        close = difflib.get_close_matches(name, {pod.name for pod in pods})
        named = [pod for each in close for pod in pods if pod.name == each]
    others = " or ".join(pod.key for pod in named[:3])
    raise InputError(
        f"There is no pod {namespace or 'default'}/{name}. "
        + (f"Did you mean {others}?" if others else "Check the name and -n.")
    )
