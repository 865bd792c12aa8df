"""`dra explain`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.cli.file_options import Format, OptionalFiles, Output
from dra.cli.options import ConfigFile, Context, Kubeconfig, Policies
from dra.cli.pod_names import find_pod, parse_pod_name

if TYPE_CHECKING:
    from dra.cli.inquiry import Inquiry

Subject = Annotated[
    str | None,
    typer.Argument(
        metavar="[POD | KIND/NAME]",
        help="A pod as NAME or NAMESPACE/NAME, or a workload such as job/NAME or gang/NAME. "
        "By default, all that waits.",
        show_default=False,
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option("-n", "--namespace", help="By default the context's, or with no name all."),
]


def explain(
    reference: Subject = None,
    namespace: Namespace = None,
    files: OptionalFiles = None,
    policies: Policies = None,
    config_file: ConfigFile = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why pods wait, and what would help."""
    from dra.cli import terminal
    from dra.cli.inquiry import Inquiry, SchedulerOptions
    from dra.cli.reading import read_cluster, read_files
    from dra.runtime.config import load_config
    from dra.scheduler.config import SchedulerConfig
    from dra.scheduler.offline.workloads import workload_kind

    prefix, _, name = (reference or "").rpartition("/")
    kind, namespace = workload_kind(prefix) if name else "", namespace or ""
    if reference is not None and not kind:
        namespace, name = parse_pod_name(reference, namespace, "NAME, NAMESPACE/NAME or KIND/NAME")
    config = load_config(config_file, SchedulerConfig)
    if files:
        reading = read_files(files, kubeconfig, context)
    elif kind or not name:
        reading = read_cluster(kubeconfig, context, namespace=namespace, for_all_pods=True)
    else:
        reading = read_cluster(kubeconfig, context, namespace=namespace, pod_name=name)
    terminal.print_notes(f"not planned: {line}" for line in reading.unplanned)
    options = SchedulerOptions(config, policies or (), str(config_file or "--config"))
    inquiry = Inquiry(reading, options)
    # A namespace may be called as a kind is.
    if kind and namespace in ("", prefix) and any(pod.key == reference for pod in inquiry.pods):
        kind, namespace = "", prefix
    if not name:
        blocked = _explain_all(inquiry, namespace, output)
    elif kind:
        pods = _find_members(inquiry.pods, namespace or reading.namespace, kind, name)
        blocked = _explain_workload(inquiry, f"{kind}/{name}", pods, output)
    else:
        pod = find_pod(inquiry.pods, namespace or reading.namespace, name)
        blocked = _explain_pod(inquiry, pod, output)
    raise typer.Exit(int(blocked))


def _explain_pod(inquiry: "Inquiry", pod: Pod, output: Format, **added: object) -> bool:
    from dra.cli import explain_view, terminal
    from dra.cli.progress import showing_progress

    terminal.print_notes([*inquiry.reading.notes, *inquiry.planner.notes])
    with showing_progress("Explaining"):
        answer = inquiry.about(pod)
    if output is Format.JSON:
        terminal.print_json(inquiry.as_json(answer) | added)
    else:
        console = terminal.console_on(sys.stdout)
        explain_view.print_explanation(console, answer.explanation, answer.traces, answer.advice)
    return answer.blocked


def _explain_workload(inquiry: "Inquiry", title: str, pods: Sequence[Pod], output: Format) -> bool:
    """A summary, and all about the pod that says most: one that is blocked, or is on a bad card."""
    from dra.cli import terminal, waiting_view
    from dra.cli.inquiry import Inquiry
    from dra.cli.progress import showing_progress
    from dra.scheduler.offline.faulty_cards import own_faults

    troubled = [pod for pod in pods if not pod.finished and own_faults(inquiry.snapshot, pod)]
    with showing_progress("Explaining"):
        waiting = sorted(inquiry.waiting(pods), key=lambda each: not each.explanation.blocked)
    if output is Format.TEXT:
        waiting_view.print_workload(terminal.console_on(sys.stdout), title, pods, waiting)
    telling = [*(each.pods[0] for each in waiting), *troubled, *pods][0]
    afresh = Inquiry(inquiry.reading, inquiry.options) if waiting else inquiry
    return _explain_pod(afresh, telling, output, groups=waiting_view.as_json(waiting))


def _explain_all(inquiry: "Inquiry", namespace: str, output: Format) -> bool:
    from dra.api import kinds
    from dra.cli import terminal, waiting_view
    from dra.cli.progress import showing_progress

    if inquiry.reading.hidden.get(kinds.POD) == "":
        raise InputError("You may not list pods. Ask for that right, or name one pod.")
    terminal.print_notes([*inquiry.reading.notes, *inquiry.planner.notes])
    pods = [pod for pod in inquiry.pods if namespace in ("", pod.namespace)]
    with showing_progress("Explaining"):
        waiting = inquiry.waiting(pods)
    if output is Format.JSON:
        terminal.print_json({"groups": waiting_view.as_json(waiting)} | inquiry.omissions())
    else:
        waiting_view.print_waiting(terminal.console_on(sys.stdout), waiting)
    return any(each.explanation.blocked for each in waiting) or bool(inquiry.reading.unplanned)


def _find_members(pods: Sequence[Pod], namespace: str, kind: str, name: str) -> list[Pod]:
    """The namespace is chosen as for a pod."""
    from dra.scheduler.offline.workloads import belongs_to

    members = [pod for pod in pods if belongs_to(pod, kind, name)]
    homes = sorted({pod.namespace for pod in members})
    namespace = namespace or (homes[0] if len(homes) == 1 else "default")
    if namespace in homes:
        return [pod for pod in members if pod.namespace == namespace]
    raise InputError(
        f"There is no pod of {kind}/{name} in namespace {namespace}. "
        + (
            f"Did you mean -n {homes[0]}?"
            if homes
            else "Check the name and -n. If it exists, `kubectl describe` says why it has no pods."
        )
    )
