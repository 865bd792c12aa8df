"""Most clusters never get other projects' PodGroup CRDs, so those are seldom asked for."""

from collections.abc import Mapping
from typing import Any

from dra.api import kinds
from dra.api.gang_forms import membership_of
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.kube.informer import Informer


def await_groups_once_named(
    pods: Informer[Pod], informers: Mapping[Kind[Any], Informer[Any]]
) -> None:
    """Before any of them runs."""
    awaited = {kind: informers[kind].awaited for kind in kinds.POD_GROUPS if kind in informers}
    for event in awaited.values():
        event.clear()

    def note(old: Pod | None, new: Pod | None) -> None:
        membership = membership_of(new) if new and not old else None
        if membership and (kind := membership.form.kind) and kind in awaited:
            awaited[kind].set()

    pods.subscribe(note)
