"""The map of devices. Every mark differs in shape as well as in colour."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import cycle, groupby
from string import ascii_uppercase

from rich.console import Console
from rich.text import Text

from dra.cli.gang_view import gang_line
from dra.cli.terminal import Piece, counted, say, some, text
from dra.devices.inventory.ledger import Holder
from dra.scheduler.offline.cards import Card, DeviceState
from dra.scheduler.offline.gang_summaries import GangSummary
from dra.scheduler.offline.occupancy import (
    DeviceGroup,
    DriverDevices,
    NegotiatedDevices,
    Occupancy,
)

# With more nodes than this, each is one character.
_MOST_ROWS = 40
_MOST_LISTED = 10
# What has to be left of a line for the holders to go beside the devices.
_LEAST_ROOM = 24
_GROUP = 10

_MARKS = {
    DeviceState.FREE: (".", "green"),
    DeviceState.HELD: ("#", "blue"),
    DeviceState.SHARED: ("~", "cyan"),
    DeviceState.OVERLAPPED: ("-", "dim"),
    DeviceState.UNUSABLE: ("!", "red"),
    DeviceState.UNKNOWN: ("?", "yellow"),
}
_MEANINGS = {
    DeviceState.FREE: "free",
    DeviceState.HELD: "held",
    DeviceState.SHARED: "shared with room",
    DeviceState.OVERLAPPED: "overlapped by held partitions",
    DeviceState.UNUSABLE: "unusable",
    DeviceState.UNKNOWN: "with no holder that you may see",
}
_FAULTY = "tainted, unhealthy or unusable"
_HOLDER_STYLES = ("blue", "magenta", "yellow", "cyan", "bright_blue", "bright_magenta")


def print_map(
    console: Console, found: Occupancy, *, everything: bool = False, hidden: Collection[str] = ()
) -> None:
    """`hidden` are the plurals of the kinds that could not be listed everywhere."""
    nodes = None if "nodes" in hidden else found.nodes
    most = None if everything else _MOST_LISTED
    with console:
        for use in found.drivers:
            _print_driver(console, use, nodes, everything)
            console.line()
        for driver, uses in groupby(found.negotiated, lambda use: use.driver):
            _print_negotiated(console, driver, list(uses), most)
            console.line()
        if found.problems:
            say(console, ("Problems", "bold red"))
            _print_lines(console, [[problem] for problem in found.problems], most)
            console.line()
        equipped = {row.name for use in found.drivers for row in use.nodes}
        bare = [name for name in found.nodes if name not in equipped]
        if "resourceslices" in hidden:
            say(console, "Published devices are not shown: you may not list resourceslices.")
        elif bare:
            say(console, f"No published devices of their own: {some(bare, most or len(bare))}.")
        elif not found.drivers:
            say(console, "No nodes, and no published devices.")


def print_gangs(console: Console, gangs: Sequence[GangSummary], *, everything: bool) -> None:
    """Those that wait come first."""
    if not gangs:
        return
    shown = sorted(gangs, key=lambda gang: not gang.waiting)[: None if everything else _MOST_ROWS]
    say(console, ("Gangs", "bold"))
    for gang in shown:
        say(console, *gang_line(gang), indent=2)
        if gang.reason:
            say(console, gang.reason, indent=4, hang=0)
    _print_more(console, len(gangs) - len(shown))


def _print_driver(
    console: Console, use: DriverDevices, nodes: Mapping[str, str] | None, everything: bool
) -> None:
    counts = Counter(card.state for card in use.cards)
    states = ", ".join(f"{counts[each]} {_MEANINGS[each]}" for each in DeviceState if counts[each])
    noun = "card" if any(len(card.entries) > 1 for card in use.cards) else "device"
    say(console, (use.driver, "bold"), f": {counted(counts.total(), noun)}, {states}")
    most = None if everything else _MOST_LISTED
    if everything or len(use.nodes) <= _MOST_ROWS:
        remarks = [nodes.get(row.name, "no such node") if nodes else "" for row in use.nodes]
        _print_rows(console, use.nodes, remarks)
        if use.nodes:
            _print_key(console, use.nodes)
    else:
        _print_grid(console, use.nodes)
        _print_digest(console, use)
    if use.nodes and not counts[DeviceState.UNKNOWN]:
        _print_fragmentation(console, use)
    if use.pools:
        say(console, ("Network-attached pools", "bold"), indent=2)
        shown = use.pools if everything else use.pools[:_MOST_ROWS]
        reaches = [f"from {counted(row.reach, 'node')}" if nodes else "" for row in shown]
        _print_rows(console, shown, reaches)
        _print_more(console, len(use.pools) - len(shown))
        _print_key(console, shown)
    _print_faults(console, use, most)


def _print_faults(console: Console, use: DriverDevices, most: int | None) -> None:
    """Cards in use come first, each with its holders."""
    lines = []
    idle: dict[str, list[str]] = {}
    for card in use.cards:
        name = f"{card.main.device.pool}/{card.name}"
        fault = ", ".join(card.faults)
        if fault and card.holders:
            lines.append(f"{fault}: {name}, held by {', '.join(map(_holder_name, card.holders))}")
        elif fault or card.state is DeviceState.UNUSABLE:
            idle.setdefault(fault or card.main.device.obstacle, []).append(name)
    lines += (f"{fault}: {some(names)}" for fault, names in idle.items())
    _print_lines(console, [[_MARKS[DeviceState.UNUSABLE], f" {line}"] for line in lines], most)


def _shown_state(card: Card) -> DeviceState:
    return DeviceState.UNUSABLE if card.faults and card.holders else card.state


def _print_rows(console: Console, rows: Sequence[DeviceGroup], remarks: Sequence[str]) -> None:
    drawn = [(text(row.name), *_draw(row)) for row in rows]
    name_width = max((name.cell_len for name, _, _ in drawn), default=0)
    strip_width = max((len(strip) for _, strip, _ in drawn), default=0)
    digits = len(str(max((len(row.cards) for row in rows), default=0)))
    for row, remark, (name, strip, holders) in zip(rows, remarks, drawn, strict=True):
        unknown = any(entry.state is DeviceState.UNKNOWN for entry in row.entries)
        free = f"{'?' if unknown else row.free:>{digits}} free"
        items = [text((f"({remark})", "yellow"))] * bool(remark) + holders
        head = text("  ", name, " " * (name_width - name.cell_len), f"  {free}  ")
        if head.cell_len + strip_width <= console.width:
            line = text(head, strip, " " * (strip_width - len(strip)))
        else:
            console.print(text("  ", name, f"  {free}"), soft_wrap=True)
            width = max(console.width - 4, _GROUP)
            for part in strip.divide(range(width, len(strip), width)):
                console.print(text("    ", part), soft_wrap=True)
            line = text("  ")
        roomy = console.width - line.cell_len >= _LEAST_ROOM
        _flow(console, line, items, line.cell_len if roomy else 2)
        for card in row.cards:
            if held := [entry.device for entry in card.partitions if entry.device.holders]:
                parts = (f"{d.name} ({', '.join(map(_holder_name, d.holders))})" for d in held)
                room = [e.device.name for e in card.partitions if e.state is DeviceState.FREE]
                left = (f"; still fits {some(room)}" if room else "", "dim")
                say(console, (f"{card.name}: ", "bold"), ", ".join(parts), left, indent=4)


def _draw(row: DeviceGroup) -> tuple[Text, list[Text]]:
    """The cards, with a gap between NUMA nodes, and what each letter stands for."""
    sole = [
        card.holders
        for card in row.cards
        if _shown_state(card) is DeviceState.HELD and len(card.holders) == 1
    ]
    names = dict.fromkeys(_holder_name(holder) for (holder,) in sole)
    letters = dict(zip(names, zip(ascii_uppercase, cycle(_HOLDER_STYLES)), strict=False))
    strip = Text()
    key: dict[tuple[tuple[str, str], str], None] = {}
    for _, cards in groupby(row.cards, lambda card: card.main.numa):
        strip.append(" " * bool(strip))
        for card in cards:
            holders = [_holder_name(holder) for holder in card.holders]
            state = _shown_state(card)
            mark = _MARKS[state]
            if state is DeviceState.HELD and len(holders) == 1:
                mark = letters.get(holders[0], mark)
            strip.append(*mark)
            if not any(entry.device.holders for entry in card.partitions):  # Or it has a line.
                key |= dict.fromkeys((mark, name) for name in holders)
    return strip, [text(mark, " ", name) for mark, name in key]


def _holder_name(holder: Holder) -> str:
    return str(holder) + (f" +{len(holder.pods) - 1}" if len(holder.pods) > 1 else "")


def _flow(console: Console, line: Text, items: Sequence[Text], indent: int) -> None:
    """Print `line` and then the items, breaking only between them."""
    for item in items:
        if line.cell_len > indent and line.cell_len + 2 + item.cell_len > console.width:
            line.rstrip()
            console.print(line, soft_wrap=True)
            line = Text(" " * indent)
        line = text(line, "  ", item)
    line.rstrip()
    if line:
        console.print(line, soft_wrap=True)


def _print_key(console: Console, rows: Sequence[DeviceGroup]) -> None:
    present = {_shown_state(card) for row in rows for card in row.cards}
    items = [
        text(
            ("A-Z", "blue") if use is DeviceState.HELD else _MARKS[use],
            (f" {_FAULTY if use is DeviceState.UNUSABLE else _MEANINGS[use]}", "dim"),
        )
        for use in DeviceState
        if use in present
    ]
    if any(len({entry.numa for entry in row.entries}) > 1 for row in rows):
        items.append(text(("a space separates NUMA nodes", "dim")))
    _flow(console, text(("  Key:", "dim")), items, 6)


def _print_grid(console: Console, rows: Sequence[DeviceGroup]) -> None:
    """Each line starts with the name of its first node."""
    longest = max(text(row.name).cell_len for row in rows)
    label = longest + 2 if longest <= console.width // 2 else 0
    per_line = _GROUP * min(max((console.width - label - 1) // (_GROUP + 1), 1), 10)
    seen: dict[str, tuple[str, str]] = {}
    for start in range(0, len(rows), per_line):
        line = text("  ", (rows[start].name, "dim"))
        if not label:
            console.print(line, soft_wrap=True)
            line = text("  ")
        line.pad_right(label + 2 - line.cell_len)
        for number, row in enumerate(rows[start : start + per_line]):
            mark, style, meaning = _node_mark(row)
            seen[meaning] = ("1-9" if mark.isdigit() else mark, style)
            line.append(" " * (number > 0 and number % _GROUP == 0))
            line.append(mark, style)
        console.print(line, soft_wrap=True)
    items = [text(mark, (f" {meaning}", "dim")) for meaning, mark in sorted(seen.items())]
    _flow(console, text((f"  Key, a mark for each of {len(rows)} nodes:", "dim")), items, 2)


def _node_mark(row: DeviceGroup) -> tuple[str, str, str]:
    uses = {card.state for card in row.cards}
    if DeviceState.UNKNOWN in uses:
        return *_MARKS[DeviceState.UNKNOWN], "unknown"
    if any(card.faults and card.holders for card in row.cards):
        return *_MARKS[DeviceState.UNUSABLE], _FAULTY
    if row.idle:
        return *_MARKS[DeviceState.FREE], "all free"
    if row.free > 9:
        return "+", "yellow", "over 9 free"
    if row.free:
        return str(row.free), "yellow", "so many free"
    if DeviceState.SHARED in uses:
        return *_MARKS[DeviceState.SHARED], "only shares left"
    if uses == {DeviceState.UNUSABLE}:
        return *_MARKS[DeviceState.UNUSABLE], _FAULTY
    return *_MARKS[DeviceState.HELD], "none free"


def _print_digest(console: Console, use: DriverDevices) -> None:
    held = Counter(
        namespace
        for row in use.nodes
        for card in row.cards
        for namespace in dict.fromkeys(holder.namespace for holder in card.holders)
    )
    if held:
        ranked = [f"{namespace} {count}" for namespace, count in held.most_common()]
        say(console, f"Held by namespace: {some(ranked, _MOST_LISTED)}.", indent=2)
    if most := max(row.free for row in use.nodes):
        emptiest = [row.name for row in use.nodes if row.free == most]
        say(console, f"With {most} free: {some(emptiest)}.", indent=2)
    say(console, ("For each device and its holder, add --node NAME or --all.", "dim"), indent=2)


def _print_fragmentation(console: Console, use: DriverDevices) -> None:
    found = use.fragmentation
    parts = [f"{found.idle_nodes} of {counted(len(use.nodes), 'node')} all free"]
    if found.scattered:
        partly = counted(found.partly_used_nodes, "partly used node")
        parts.append(f"{found.scattered} free on {partly}")
    if found.most_on_one_node:
        numa = (
            ""
            if found.most_on_one_numa is None
            else f" ({found.most_on_one_numa} on one NUMA node)"
        )
        parts.append(f"at most {found.most_on_one_node} free on one node{numa}")
    say(console, ("Fragmentation: ", "bold"), "; ".join(parts), ".", indent=2)


def _print_negotiated(
    console: Console, driver: str, uses: Sequence[NegotiatedDevices], most: int | None
) -> None:
    devices = counted(sum(len(use.devices) for use in uses), "device")
    say(
        console, (driver, "bold"), f" (negotiated): {devices} held by {counted(len(uses), 'claim')}"
    )
    lines: list[list[Piece]] = []
    for use in uses:
        where = "every node" if use.nodes is None else some(use.nodes)
        held = some(use.devices, most or len(use.devices))
        reach = (f" (on {where})" if where else "", "dim")
        failed = (" ! a device has failed" if use.failure else "", "red")
        holder = (_holder_name(use.holder), "blue")
        lines.append([holder, f": {held}" if held else "", reach, failed])
    _print_lines(console, lines, most and _MOST_ROWS)


def _print_lines(console: Console, lines: Sequence[list[Piece]], most: int | None) -> None:
    for pieces in lines[:most]:
        say(console, *pieces, indent=2)
    _print_more(console, len(lines) - (most or len(lines)))


def _print_more(console: Console, more: int) -> None:
    if more > 0:
        say(console, (f"and {more} more; --all shows them", "dim"), indent=2)
