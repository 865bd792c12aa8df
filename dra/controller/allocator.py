"""What a driver's author implements, and the values that pass in and out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from pydantic import BaseModel

from dra.api.extension import Extension, Unsuitable
from dra.api.extension_views import Allocation, Claim, Node, Pod, Request

__all__ = ["Allocation", "Allocator", "Claim", "Node", "Pod", "Request", "Unsuitable"]


class Allocator(Extension, ABC):
    """Allocates one driver's claims.

    Calls of `allocate` and `deallocate` take turns, so the books need no lock. The other hooks
    only read, and may run while one of those is at an `await`.
    """

    driver: ClassVar[str]
    # Models for the parameters of claims and of classes. Without one, they are a dict.
    Parameters: ClassVar[type[BaseModel] | None] = None
    ClassParameters: ClassVar[type[BaseModel] | None] = None
    # Seconds after which a call of any hook is cancelled.
    timeout: float = 10.0

    _on_changed: Callable[[], object] | None = None

    async def start(self) -> None:
        """Open connections and start background tasks. Called before any other hook."""

    async def restore(self, allocated: Sequence[Claim]) -> None:
        """Rebuild the books from every claim that is allocated. Called after `start`."""

    async def unsuitable_nodes(
        self, claims: Sequence[Claim], nodes: Sequence[Node]
    ) -> Mapping[str, str]:
        """The names of the nodes on which these claims do not all fit, each with the reason."""
        return {}

    @abstractmethod
    async def allocate(self, claims: Sequence[Claim], node: Node | None) -> Sequence[Allocation]:
        """One allocation a claim, in order; or raise `Unsuitable`. It may be repeated.

        `node` is None for immediate allocation.
        """

    @abstractmethod
    async def deallocate(self, claim: Claim) -> None:
        """Undo whatever `allocate` did for `claim.uid`: all of it, some or none."""

    async def make_room(
        self, claims: Sequence[Claim], nodes: Sequence[Node], candidates: Sequence[Claim]
    ) -> Mapping[str, Sequence[Claim]]:
        """By node name, the `candidates` whose release would let `claims` fit there.

        The candidates come least important first. This only advises: it must release nothing.
        """
        return {}

    async def close(self) -> None:
        """Undo `start`."""

    def changed(self) -> None:
        """Say that outside capacity has changed, so that waiting pods are tried again.

        Any thread may call this.
        """
        if notify := self._on_changed:
            notify()
