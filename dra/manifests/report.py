"""What loading has to tell the user: notes, and the limit on how much it makes."""

from collections.abc import Sequence

from dra.api.base import Object
from dra.api.errors import InputError
from dra.api.text import printable

MOST_OBJECTS = 200_000

_MOST_NOTES = 100
_NAMES_SHOWN = 3


class LoadReport:
    """Collects the notes of one load and what it leaves unplanned, and counts its objects."""

    def __init__(self) -> None:
        self._notes: dict[str, dict[str, None]] = {}
        self._unplanned: dict[str, dict[str, None]] = {}
        self._objects = 0
        self._foreseen = 0
        self.empty_files: list[str] = []

    def note(self, text: str, name: str = "") -> None:
        """Notes with one text become one note, which ends with their names."""
        self._notes.setdefault(text, {})[name] = None

    def leave_unplanned(self, text: str, name: str = "") -> None:
        """As `note`, for a part of the input without which no plan may say that all fits."""
        self._unplanned.setdefault(text, {})[name] = None

    def suspended(self, workload: Object, title: str) -> None:
        if workload.metadata.creation_timestamp or workload.metadata.resource_version:
            self.note("suspended or paused, so no pods are planned", title)
        else:
            text = "what is suspended or paused. To plan it, leave that field out"
            self.leave_unplanned(text, title)

    def notes(self) -> list[str]:
        return _lines(self._notes)

    def unplanned(self) -> list[str]:
        return _lines(self._unplanned)

    def count(self, where: str, objects: int = 1, fields: int = 0) -> None:
        """Call before making objects. Large ones, by their copied `fields`, count as several."""
        self._objects += objects * (1 + fields // 50)
        _refuse_if_too_many(where, self._objects)

    def foresee(self, where: str, objects: int) -> None:
        """Of objects that will be made and counted later, so that too many are refused at once."""
        self._foreseen += objects
        _refuse_if_too_many(where, self._objects + self._foreseen)


def _refuse_if_too_many(where: str, objects: int) -> None:
    if objects > MOST_OBJECTS:
        raise InputError(
            f"{printable(where, 500)}: the input makes more than the limit of "
            f"{MOST_OBJECTS:,} objects. Use fewer replicas, or export less."
        )


def _lines(names_by_text: dict[str, dict[str, None]]) -> list[str]:
    lines = [
        printable(f"{text}: {some}" if (some := _some([*filter(None, names)])) else text, 1000)
        for text, names in names_by_text.items()
    ]
    if len(lines) > _MOST_NOTES:
        lines[_MOST_NOTES:] = [f"and {len(lines) - _MOST_NOTES} more notes"]
    return lines


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
