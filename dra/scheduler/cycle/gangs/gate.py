"""Whether a gang can be tried at all, and with which members."""

from collections import Counter
from collections.abc import Callable

from dra.api.pods import Pod
from dra.api.text import printable
from dra.scheduler.framework import Code, Status
from dra.scheduler.framework.gang_causes import GANGS, GangIncomplete
from dra.scheduler.snapshot.gangs import FEW_MEMBERS, Gang


class GangGate:
    def __init__(self, pre_enqueue: Callable[[Pod], Status | None]) -> None:
        self._pre_enqueue = pre_enqueue

    def goes_together(self, gang: Gang) -> bool:
        """If not, each member is a lone pod."""
        needed, spec = gang.needed(), gang.spec
        chooses_domain = bool(needed and (spec.within or spec.prefer) and not any(gang.anchors()))
        return needed > 1 or chooses_domain or bool(needed and gang.owed_roles())

    def group(self, gang: Gang, scheduler_name: str) -> list[Pod]:
        """The members that pass their own gates, oldest first."""
        waiting = (info.pod for info in gang.waiting.values())
        members = [pod for pod in waiting if pod.spec.scheduler_name == scheduler_name]
        members = [pod for pod in members if pod.uid not in gang.left_to_others]
        gang.gated = {pod.uid for pod in members if self._pre_enqueue(pod)}
        return sorted((pod for pod in members if pod.uid not in gang.gated), key=_age)

    def note(self, gang: Gang, pod: Pod, is_gated: bool) -> None:
        (gang.gated.add if is_gated else gang.gated.discard)(pod.uid)

    def objection(self, gang: Gang) -> Status | None:
        name, spec = printable(gang.name), gang.spec
        if spec.problem:
            reason = f"gang {name} cannot start: {spec.problem}"
            return Status.unresolvable(reason, spec.remedy).by(GANGS)
        if gang.starting:
            reason = f"waiting until the first {spec.minimum} members of gang {name} are bound"
            return Status.unresolvable(reason, "Run `dra explain` for those members.").by(GANGS)
        needed, present = gang.needed(), len(gang.waiting) - gang.waiting_for_others()
        gated = len(gang.waiting.keys() & gang.gated)
        if present - gated >= needed:
            return self._lacking_role(gang)
        if present >= needed:
            reason = f"gang {name} waits for members that cannot be tried yet"
        elif needed <= FEW_MEMBERS:
            reason = f"gang {name} has only {present} of the {needed} members that it needs"
        else:  # The count would soon be out of date.
            reason = f"gang {name} has fewer than the {needed} members that it needs"
        cause = GangIncomplete(gang.name, needed, present, gated)
        return Status(Code.UNRESOLVABLE, reason, cause=cause, plugin=GANGS)

    def _lacking_role(self, gang: Gang) -> Status | None:
        if not (owed := gang.owed_roles()):
            return None
        absent = gang.left_to_others | gang.gated
        ready = (info.pod for uid, info in gang.waiting.items() if uid not in absent)
        if not (lacking := owed - Counter(map(gang.form.role, ready))):
            return None
        role = min(lacking)
        reason = (
            f"gang {printable(gang.name)} has fewer than the {owed[role]} members "
            f"of the task {printable(role, 100)} that it needs"
        )
        cause = GangIncomplete(gang.name, owed[role], owed[role] - lacking[role])
        return Status(Code.UNRESOLVABLE, reason, cause=cause, plugin=GANGS)


def _age(pod: Pod) -> tuple[str, int, str]:
    """Within one second, worker-9 comes before worker-10."""
    return pod.metadata.creation_timestamp or "", len(pod.name), pod.name
