"""Fails closed: a field that we do not know may restrict where the pod can run."""

from collections.abc import Hashable

from pydantic import Field

from dra.runtime.config import Section
from dra.scheduler.framework import CycleState, Plugin, Pod, Status


class KnownFieldsSettings(Section):
    ignore: frozenset[str] = Field(frozenset(), description="Paths such as spec.someNewField.")


class KnownFields(Plugin):
    """Refuses a pod whose spec has a field that dra does not implement."""

    Settings = KnownFieldsSettings

    def signature(self, pod: Pod) -> Hashable:
        return tuple(pod.spec.unknown_fields("spec."))

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        for field in pod.spec.unknown_fields("spec."):
            if field not in self.settings.ignore:
                return Status.unresolvable(
                    f"the pod sets {field}, which dra does not implement; remove it, or list it "
                    "under `ignore` in the settings of KnownFields if it does not affect placement",
                    f"Remove {field} from the pod, or have KnownFields ignore it.",
                )
        return None
