"""What is wrong with quotas, for their status, `dra doctor` and the commands."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dra.api.quotas import DeviceQuota
from dra.api.text import printable
from dra.devices.inventory.inventory import Inventory
from dra.devices.quotas.accounts import Account
from dra.devices.quotas.charges import UNIT, to_devices
from dra.devices.quotas.scopes import Cards, DeviceScope

_LONGEST_MESSAGE = 600


class QuotaProblem(NamedTuple):
    quota: str
    # As in a condition.
    reason: str
    problem: str
    remedy: str

    @property
    def message(self) -> str:
        return f"{self.problem} {self.remedy}"


def find_problems(
    quotas: Iterable[DeviceQuota], accounts: Mapping[str, Sequence[Account]], inventory: Inventory
) -> list[QuotaProblem]:
    """`accounts` is by the quota's name."""
    everyone = [account for own in accounts.values() for account in own]
    found = [*_invalid(everyone, inventory), *_shared(quotas), *_overcommitted(everyone, inventory)]
    found.sort(key=lambda problem: problem.quota)
    return [each._replace(problem=printable(each.problem, _LONGEST_MESSAGE)) for each in found]


def _invalid(accounts: Sequence[Account], inventory: Inventory) -> Iterator[QuotaProblem]:
    scopes = {account.scope for account in accounts if account.scope}
    failures = {
        scope: min(filter(None, (each.failure for each in scope.in_pools(inventory))), default="")
        for scope in scopes
    }
    for account in accounts:
        if account.problem:
            message = f"Entry {account.name} {account.problem.what}."
            yield QuotaProblem(account.team, "InvalidEntry", message, account.problem.remedy)
        elif account.scope and (failure := failures[account.scope]):
            message = (
                f"Entry {account.name} counts every device on which a selector fails: {failure}."
            )
            remedy = "Correct the selector, or guard its lookup."
            yield QuotaProblem(account.team, "SelectorFails", message, remedy)


def _shared(quotas: Iterable[DeviceQuota]) -> Iterator[QuotaProblem]:
    owners: dict[str, list[str]] = {}
    for quota in sorted(quotas, key=lambda quota: quota.name):
        for namespace in dict.fromkeys(quota.spec.namespaces):
            owners.setdefault(namespace, []).append(quota.name)
    for namespace, names in owners.items():
        for name in names if len(names) > 1 else ():
            other = names[1] if name == names[0] else names[0]
            message = (
                f"Namespace {namespace} is in the quota {other} too, so it is charged to both."
            )
            yield QuotaProblem(name, "NamespaceInTwoQuotas", message, "Remove it from one.")


def _overcommitted(accounts: Sequence[Account], inventory: Inventory) -> Iterator[QuotaProblem]:
    """Each set of cards is compared with the guarantees that only its cards can meet."""
    by_scope: dict[DeviceScope, list[Account]] = {}
    for each in accounts:
        if each.scope and each.guaranteed and not (each.problem or each.scope.negotiated_by):
            by_scope.setdefault(each.scope, []).append(each)
    by_cards: dict[Cards, list[Account]] = {}
    for scope, own in by_scope.items():
        cards: Cards = frozenset().union(*(pool.cards for pool in scope.in_pools(inventory)))
        by_cards.setdefault(cards, []).extend(own)
    for cards, own in by_cards.items():
        # Guarantees of devices that do not exist at all are no burden on other entries.
        within = [other for other in by_cards if other is cards or (other and other < cards)]
        promised = _promised([(other, each) for other in within for each in by_cards[other]])
        for account in own if promised > len(cards) * UNIT else ():
            message = (
                f"Entry {account.name} covers {len(cards)} device(s), of which quotas "
                f"guarantee {to_devices(promised if cards else account.guaranteed)}."
            )
            remedy = "Lower the guarantees, or add devices."
            yield QuotaProblem(account.team, "GuaranteesExceedDevices", message, remedy)


def _promised(accounts: Iterable[tuple[Cards, Account]]) -> int:
    """At the least: one card can meet all of its team's guarantees that cover it."""
    counted: dict[str, list[Cards]] = {}
    promised = 0
    for cards, account in sorted(accounts, key=lambda each: -each[1].guaranteed):
        if all(map(cards.isdisjoint, counted.setdefault(account.team, []))):
            counted[account.team].append(cards)
            promised += account.guaranteed
    return promised
