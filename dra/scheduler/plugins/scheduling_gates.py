"""A pod is not tried while it has scheduling gates."""

from dra.scheduler.framework import Plugin, Pod, Status


class SchedulingGates(Plugin):
    def pre_enqueue(self, pod: Pod) -> Status | None:
        if gates := [gate.name for gate in pod.spec.scheduling_gates]:
            return Status.unresolvable(
                f"waiting for scheduling gates: {', '.join(gates)}",
                "Have whoever set the gates remove them from spec.schedulingGates.",
            )
        return None
