"""Why a gang does not start, as data."""

from dataclasses import dataclass

from dra.api.gangs import WITHIN_ANNOTATION
from dra.api.text import printable

# The plugin whose events can help such a gang.
GANGS = "Gangs"


@dataclass(frozen=True, slots=True)
class GangShortage:
    """Its members are there, but too few of them fit."""

    gang: str
    needed: int
    # How many fit at most, in the best domain if it needs one.
    found: int
    # The node label of `gang-within`, and its value in the best domain. None if no node has it.
    label: str = ""
    domain: str | None = None
    # No node has room for two members, so the numbers count nodes too.
    whole_nodes: bool = False

    @property
    def summary(self) -> str:
        plural = "s" * (self.needed != 1)
        needs, has = f"room for {self.needed} pod{plural}", f"room for {self.found}"
        if self.whole_nodes:
            needs, has = f"{self.needed} node{plural}", str(self.found)
        if not self.label:
            return f"needs {needs}; the cluster has {has}"
        needs = f"needs {needs} in one {printable(self.label)}"
        if self.domain is None:
            return f"{needs}; no node has that label"
        if not self.found:
            return f"{needs}; none has room for any"
        return f"{needs}; the best, {printable(self.domain)}, has {has}"

    @property
    def remedy(self) -> str:
        if self.label and self.domain is None:
            return f"Label the nodes with {printable(self.label)}, or correct {WITHIN_ANNOTATION}."
        where = f" in one {printable(self.label)}" if self.label else ""
        return (
            f"Free or add room for {self.needed - self.found} more of its pods{where}, "
            "or make the gang smaller."
        )

    def describe(self, namespace: str | None) -> str:
        return ""


@dataclass(frozen=True, slots=True)
class GangIncomplete:
    """Too few of its members exist, or can be tried."""

    gang: str
    needed: int
    present: int
    # Of those present: how many wait for a scheduling gate, a claim or the like.
    gated: int = 0

    @property
    def remedy(self) -> str:
        if self.present >= self.needed:
            return "Run `dra explain` for the other members."
        return "Create the missing members, or make the gang smaller. Check a Job's parallelism."

    def describe(self, namespace: str | None) -> str:
        return ""
