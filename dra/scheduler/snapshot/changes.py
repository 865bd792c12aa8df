"""What the snapshot tells its listeners."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from dra.api.base import Object
from dra.api.kinds import Kind

# Not an API object: `old` and `new` are each a Nomination, or None.
NOMINATION: Kind[Any] = Kind("Nomination", "", Object)


class Action(Flag):
    ADD = auto()
    UPDATE = auto()
    DELETE = auto()


WRITTEN = Action.ADD | Action.UPDATE
ANY = Action.ADD | Action.UPDATE | Action.DELETE


@dataclass(frozen=True, slots=True)
class Change:
    kind: Kind[Any]
    old: Any
    new: Any
    # The UID of the pod whose own attempt assumed or forgot this, which it must not wake.
    cause: str = ""

    @property
    def action(self) -> Action:
        if self.old is None:
            return Action.ADD
        return Action.DELETE if self.new is None else Action.UPDATE

    def __str__(self) -> str:
        return f"{self.kind.name}{str(self.action.name).title()}"
