"""Getting the objects that a command answers from: out of files, or out of a cluster."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dra.api import kinds
from dra.api.base import Object
from dra.api.errors import InputError
from dra.api.extended_resources import asked_for
from dra.api.gang_forms import membership_of
from dra.api.job_failures import JOB, Job
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.cli.progress import showing_progress
from dra.manifests.load import LoadedObjects, load
from dra.runtime.files import read_documents

if TYPE_CHECKING:
    from dra.kube import Client
    from dra.kube.fence import Fences
    from dra.kube.installation import ChartDeployment

T = TypeVar("T")


@dataclass
class CommandInput:
    """The objects that a command answers from, and what it must say about them."""

    # Python 3.11's asyncio.run takes the repr of its result twice, which would cost seconds.
    objects: list[Object] = field(repr=False)
    notes: list[str]
    # As in a cluster's listing.
    hidden: dict[Kind[Any], str] = field(default_factory=dict)
    # The one that was asked for, or the context's. Files have none.
    namespace: str = ""
    # As in loaded files.
    unplanned: list[str] = field(default_factory=list)
    # The reason and message of each event that still warns of the pod that was asked for.
    warnings: list[tuple[str, str]] = field(default_factory=list)
    # What decides whose devices the scheduler may give that pod. Read only where it matters.
    programs: "list[ChartDeployment]" = field(default_factory=list)
    fences: "Fences | None" = None
    # Whether it is a cluster's present state, as against files.
    live: bool = False
    # They tell whether their pods can be moved. Read only where it matters.
    jobs: list[Job] = field(default_factory=list)


def read_files(
    files: Sequence[str], kubeconfig: Path | None = None, context: str | None = None
) -> CommandInput:
    if kubeconfig or context:
        raise InputError("-f reads files instead of a cluster. Drop --kubeconfig and --context.")
    loaded = _loaded(files)
    return CommandInput(loaded.objects, loaded.notes, unplanned=loaded.unplanned, jobs=loaded.jobs)


def with_files(cluster: CommandInput, files: Sequence[str]) -> CommandInput:
    """As if the files had been applied to the cluster."""
    loaded = _loaded(files, cluster.objects)
    notes = [*cluster.notes, *loaded.notes]
    return replace(cluster, objects=loaded.objects, notes=notes, unplanned=loaded.unplanned)


def _loaded(files: Sequence[str], cluster: Sequence[Object] = ()) -> LoadedObjects:
    documents = read_documents(files)  # Not under a spinner: a person may be typing them.
    with showing_progress("Reading the files"):
        return load(documents, cluster)


def read_cluster(
    kubeconfig: Path | None,
    context: str | None,
    wanted: Sequence[Kind[Any]] = kinds.ALL,
    namespace: str = "",
    pod_name: str = "",
    also: Sequence[Kind[Any]] = (),
    *,
    for_all_pods: bool = False,
) -> CommandInput:
    """The pod of that name, if there is one, is read even if it has finished or is not listed.

    The kinds in `also` are only for gangs, and the command can do without them.
    """
    from dra.kube import ApiError, connect
    from dra.kube.credentials import Credentials
    from dra.kube.listing import list_cluster, unusable
    from dra.kube.scheduling_events import standing_warnings

    notes: list[str] = []

    async def read() -> CommandInput:
        async with connect(kubeconfig, context, attempts=2) as client:
            home = namespace or Credentials(kubeconfig, context).namespace()
            try:
                pod = await client.get(kinds.POD, home, pod_name)
            except ApiError as error:
                raise unusable(f"read pod {home}/{pod_name}", error) from error
            listing = await list_cluster(client, (*wanted, *also), home)
            events, needs_ownership = None, for_all_pods
            if pod and not pod.spec.node_name:
                events = await _if_allowed(
                    "list the pod's events", standing_warnings(client, pod), notes
                )
                needs_ownership |= bool(pod.spec.resource_claims or asked_for(pod))
            installed, fences = (
                await read_ownership(client, notes) if needs_ownership else ([], None)
            )
            may_move = (for_all_pods or (pod and not pod.spec.node_name)) and not listing.hidden
            jobs = await _if_allowed("list jobs", client.list(JOB), notes) if may_move else None
        scopes = {kind: listing.hidden.pop(kind) for kind in also if kind in listing.hidden}
        if scopes:
            notes.append(f"gangs may be missing: you may not list all {next(iter(scopes)).plural}")
        unseen = [kind.plural for kind, scope in listing.hidden.items() if not scope]
        if not pod_name and unseen and len(unseen) == sum(kind in client.served for kind in wanted):
            raise InputError(f"You may not list {', '.join(unseen)}. Ask for that right.")
        # A gang whose PodGroup is hidden would seem to lack one.
        blind = {kind for kind in scopes if kind is not kinds.POD}
        objects = [obj for obj in listing.objects if not (blind and _group_kind(obj) in blind)]
        if pod and not any(isinstance(obj, Pod) and obj.key == pod.key for obj in objects):
            objects.append(pod)
        notes.extend(rights_notes(listing.hidden))
        if kinds.CLAIM not in client.served:
            notes.append(f"Kubernetes {client.served.release} does not serve ResourceClaims here")
        warnings = [(event.reason, event.message) for event in events or ()]
        return CommandInput(
            objects,
            notes,
            listing.hidden,
            home,
            warnings=warnings,
            programs=installed,
            fences=fences,
            live=True,
            jobs=jobs[0] if jobs else [],
        )

    return asyncio.run(read())


async def read_ownership(
    client: "Client", notes: list[str]
) -> "tuple[list[ChartDeployment], Fences | None]":
    """`notes` gains what the user may not read."""
    from dra.kube.fence import read_fences
    from dra.kube.installation import programs

    installed = await _if_allowed("list dra's Deployments", programs(client), notes)
    fences = await _if_allowed("list the fences", read_fences(client), notes)
    if fences and fences.unreadable:
        notes.append("you may not list the fences")
    return installed or [], fences


async def _if_allowed(action: str, reading: Awaitable[T], notes: list[str]) -> T | None:
    from dra.kube import ApiError
    from dra.kube.listing import unusable

    try:
        return await reading
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise unusable(action, error) from error
        notes.append(f"you may not {action}")
        return None


def _group_kind(obj: Object) -> Kind[Any] | None:
    membership = membership_of(obj) if isinstance(obj, Pod) else None
    return membership.form.kind if membership else None


def rights_notes(hidden: dict[Kind[Any], str]) -> list[str]:
    by_scope: dict[str, list[str]] = {}
    for kind, namespace in hidden.items():
        by_scope.setdefault(namespace, []).append(kind.plural)
    return [
        f"you may not list {', '.join(plurals)}"
        + (f" outside {namespace}, so more may be held than is shown" if namespace else "")
        for namespace, plurals in by_scope.items()
    ]
