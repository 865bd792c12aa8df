"""The quotas in `dra status`, as text and as JSON."""

from typing import Any

from rich.console import Console

from dra.cli.terminal import say
from dra.devices.quotas.accounts import Account
from dra.devices.quotas.charges import to_devices
from dra.scheduler.snapshot.quotas import QuotaLedger


def as_json(quotas: QuotaLedger, *, all_seen: bool) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "namespaces": quotas.objects[name].spec.namespaces,
            "devices": [_figures(quotas, each, all_seen) for each in accounts],
            "problems": [
                each.message for each in quotas.problems() if each.quota == name and all_seen
            ],
        }
        for name, accounts in quotas.by_quota().items()
    ]


def print_quotas(console: Console, quotas: QuotaLedger, *, all_seen: bool) -> None:
    if not quotas.objects:
        return
    with console:
        console.line()
        say(console, ("Quotas", "bold"))
        for quota in as_json(quotas, all_seen=all_seen):
            for entry in quota["devices"]:
                keys = ("used", "guaranteed", "borrowed")
                figures = [f"{entry[key]} {key}" for key in keys if entry[key] is not None]
                limit = "no limit" if entry["limit"] is None else f"limit {entry['limit']}"
                line = f" {entry['name']}: {', '.join(figures)}, {limit}"
                say(console, (quota["name"], "bold"), line, indent=2)
            for problem in quota["problems"]:
                say(console, (quota["name"], "bold"), ": ", (problem, "red"), indent=2)


def _figures(quotas: QuotaLedger, account: Account, all_seen: bool) -> dict[str, Any]:
    """A user who may not list all that counts gets the scheduler's count, if it has stored one."""
    used: float | None = to_devices(account.used)
    borrowed: float | None = to_devices(account.borrowed)
    if not all_seen:
        stored = (e for e in quotas.objects[account.team].status.devices if e.name == account.name)
        used, borrowed = next(((each.used, each.borrowed) for each in stored), (None, None))
    return {
        "name": account.name,
        "used": used,
        "guaranteed": to_devices(account.guaranteed),
        "borrowed": borrowed,
        "limit": None if account.limit is None else to_devices(account.limit),
    }
