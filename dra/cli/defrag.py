"""`dra defrag`."""

import asyncio
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.cli.file_options import Format, OptionalFiles, Output
from dra.cli.options import ConfigFile, Context, Kubeconfig, Policies
from dra.cli.pod_names import find_pod, parse_pod_name

if TYPE_CHECKING:
    from dra.scheduler.offline.defrag.plan import MovePlan

# The search ends this long after the start, for an answer within a minute. But it gets its turn.
_ANSWER_SECONDS, _LEAST_SECONDS = 50.0, 10.0

PodName = Annotated[
    str | None,
    typer.Argument(metavar="[POD]", help="Only this pod and its gang: NAME, or NAMESPACE/NAME."),
]
Namespace = Annotated[
    str | None,
    typer.Option("-n", "--namespace", help="The pod's namespace. By default, the context's."),
]
Apply = Annotated[
    bool, typer.Option("--apply", help="Evict the pods, and wait until all are bound.")
]


def defrag(
    reference: PodName = None,
    namespace: Namespace = None,
    files: OptionalFiles = None,
    apply: Apply = False,
    policies: Policies = None,
    config_file: ConfigFile = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Find the fewest moves that let waiting pods start."""
    from dra.cli import defrag_view, terminal
    from dra.cli.move_limits import move_limits
    from dra.cli.progress import showing_progress
    from dra.cli.reading import CommandInput, read_cluster, read_files
    from dra.runtime.config import load_config
    from dra.scheduler.config import SchedulerConfig
    from dra.scheduler.offline.cluster_ownership import adopt_ownership
    from dra.scheduler.offline.defrag.movable import MoveLimits
    from dra.scheduler.offline.defrag.plan import defragment, obstacle
    from dra.scheduler.offline.planner import Planner, pending_pods
    from dra.scheduler.offline.simulation import snapshot_of

    if apply and files:
        raise InputError("--apply acts on a cluster, and -f reads files. Drop one.")
    if namespace and reference is None:
        raise InputError("-n says where POD is, and no POD is given. Name one, or drop -n.")
    name = ""
    if reference is not None:
        namespace, name = parse_pod_name(reference, namespace or "", "NAME, or NAMESPACE/NAME")
    deadline = time.monotonic() + _ANSWER_SECONDS
    config, source = load_config(config_file, SchedulerConfig), str(config_file or "--config")

    def read() -> tuple[CommandInput, Planner, MoveLimits]:
        if files:
            reading = read_files(files, kubeconfig, context)
        else:
            reading = read_cluster(
                kubeconfig, context, namespace=namespace or "", for_all_pods=True
            )
        if unseen := ", ".join(kind.plural for kind in reading.hidden):
            raise InputError(f"Moves depend on all {unseen}. Ask for the right to list them.")
        snapshot = snapshot_of(reading.objects)
        planner = Planner(snapshot, config, policies=policies or (), source=source)
        limits = move_limits(snapshot, config, reading)
        if reading.fences and (
            pod := next(filter(limits.follows_plans, pending_pods(snapshot)), None)
        ):
            adopt_ownership(snapshot, config, pod, reading.programs, reading.fences)
        return reading, planner, limits

    reading, planner, limits = read()
    if apply and planner.notes:
        raise InputError(
            "--apply cannot tell whether the config's WebAssembly plugins would let the moved pods "
            "start. If they would, give it a config without them."
        )
    unplanned = (f"not planned: {line}" for line in reading.unplanned)
    terminal.print_notes([*reading.notes, *planner.notes, *unplanned])
    pods = [obj for obj in reading.objects if isinstance(obj, Pod)]
    asked = [find_pod(pods, namespace or reading.namespace, name)] if name else None
    if asked and (node := asked[0].spec.node_name):
        terminal.print_notes([f"pod {asked[0].key} is already on node {node}"])
    seconds = max(deadline - time.monotonic(), _LEAST_SECONDS)
    with showing_progress("Searching for moves"):
        plan = defragment(planner, time.time(), asked, limits, seconds)
    if output is Format.JSON:
        terminal.print_json(defrag_view.as_json(plan))
    else:
        defrag_view.print_plan(terminal.console_on(sys.stdout), plan)

    def check() -> str:
        _, planner, limits = read()
        return obstacle(planner, plan, time.time(), limits)

    stopped = apply and bool(plan.moves) and not _apply(plan, check, kubeconfig, context)
    raise typer.Exit(int(stopped or bool(plan.waiting or plan.undecided or reading.unplanned)))


def _apply(
    plan: "MovePlan", check: Callable[[], str], kubeconfig: Path | None, context: str | None
) -> bool:
    """Whether all pods are where the plan has them. It reports on standard error."""
    from dra.cli.terminal import console_on, counted, say, some
    from dra.kube import ApiError, connect
    from dra.kube.listing import unusable
    from dra.kube.moves import MoveRun, MovesStopped

    console = console_on(sys.stderr)

    async def run() -> bool:
        async with connect(kubeconfig, context, attempts=3) as client:
            moves = MoveRun(client, plan.moves, plan.starts)
            try:
                await moves.run(lambda: asyncio.to_thread(check), lambda line: say(console, line))
            except MovesStopped as reason:
                evicted = some([pod.key for pod in moves.evicted], 10) or "none"
                say(
                    console, ("Stopped: ", "red"), f"{str(reason).rstrip('.')}. Evicted: {evicted}."
                )
                return False
            except ApiError as error:
                done = f", with {counted(len(moves.evicted), 'pod')} evicted"
                raise unusable(f"carry the moves out{done}", error) from error
        say(console, f"Moved {counted(len(plan.moves), 'pod')}; {len(plan.starts)} started.")
        return True

    return asyncio.run(run())
