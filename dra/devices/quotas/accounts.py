"""One account for each entry of each quota."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dra.api.claims import DeviceClass, ResourceClass
from dra.api.quotas import DeviceQuota
from dra.devices.quotas.charges import ROUNDING, to_amount
from dra.devices.quotas.scopes import DeviceScope, EntryProblem, scope_of


@dataclass(eq=False)
class Account:
    """What a team holds of one kind of device. Amounts are as in `charges`.

    What no entry covers is kept in an account without a scope, for each namespace and driver.
    """

    # The quota's name; or, without a scope, the namespace.
    team: str
    # The entry's name; or the driver.
    name: str
    scope: DeviceScope | None = None
    class_name: str = ""
    guaranteed: int = 0
    limit: int | None = None
    # What is wrong with the entry. It still limits its team and protects it, but reclaims nothing.
    problem: EntryProblem | None = None
    lacks_class: bool = False

    used: int = 0
    # The part of `used` that is for devices which no slice lists, and may be of another kind.
    unlisted: int = 0
    # The keys of the claims that are charged to it.
    claims: set[str] = field(default_factory=set)

    @property
    def borrowed(self) -> int:
        return max(self.used - self.guaranteed, 0)

    @property
    def may_reclaim(self) -> bool:
        return self.used + ROUNDING < self.guaranteed and not self.problem


def accounts_of(
    quota: DeviceQuota,
    resource_classes: Mapping[str, ResourceClass],
    device_classes: Mapping[str, DeviceClass],
) -> list[Account]:
    accounts = []
    unknown = next(quota.spec.unknown_fields("spec."), "")
    names = [entry.name for entry in quota.spec.devices]
    for entry in quota.spec.devices:
        class_name = entry.device_class_name
        scope, problem = scope_of(class_name, entry.selectors, resource_classes, device_classes)
        guaranteed = to_amount(entry.guaranteed)
        limit = None if entry.limit is None else to_amount(entry.limit)
        if unknown:  # It may be a misspelt limit.
            limit = 0
            what = f"allows nothing, as the quota sets the unknown field {unknown}"
            problem = EntryProblem(what, "Correct or remove the field.")
        elif limit is not None and guaranteed > limit:
            problem = problem or EntryProblem("guarantees more than its limit", "Lower guaranteed.")
        elif names.count(entry.name) > 1:
            problem = problem or EntryProblem("has the name of another entry", "Rename one.")
        guaranteed = guaranteed if limit is None else min(guaranteed, limit)
        lacks_class = class_name not in resource_classes and class_name not in device_classes
        accounts.append(
            Account(
                quota.name, entry.name, scope, class_name, guaranteed, limit, problem, lacks_class
            )
        )
    return accounts
