"""A gang in one line."""

from dra.cli.terminal import Piece, some
from dra.scheduler.offline.gang_summaries import GangSummary


def gang_line(gang: GangSummary) -> list[Piece]:
    places = [f"{label} {some(values)}" for label, values in gang.domains.items()]
    where = f"on {some(gang.nodes)}" + (f" ({'; '.join(places)})" if places else "")
    parts = {
        f"{gang.placed} placed {where}": gang.placed,
        f"{gang.finished} finished": gang.finished,
        f"{gang.waiting} waiting": gang.waiting,
    }
    whole = gang.placed + gang.finished >= gang.size > 0
    name = f"{gang.namespace}/{gang.name}", "green" if whole else "red"
    size = f", of {gang.size}" if gang.size else ""
    return [name, f"{size}: ", ", ".join(part for part, count in parts.items() if count)]
