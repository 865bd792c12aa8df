"""What a driver's author implements, and the values that pass in and out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from inspect import isclass
from typing import Any, ClassVar, Generic, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import TypeVar

from dra.api.extension import Extension, Unsuitable
from dra.api.extension_views import Allocation, Claim, Node, Pod, Request

__all__ = ["Allocation", "Allocator", "Claim", "Node", "Pod", "Request", "Unsuitable"]

SettingsT = TypeVar("SettingsT", default=Any)
ParametersT = TypeVar("ParametersT", default=Any)
ClassParametersT = TypeVar("ClassParametersT", default=Any)


class Allocator(Extension, ABC, Generic[SettingsT, ParametersT, ClassParametersT]):
    """Allocates one driver's claims.

    By default, calls of `allocate`, `deallocate` and `reconcile` never overlap, so the books need
    no lock. The other hooks only read, and may run while one of those is at an `await`.

    Models may be given as type arguments, `Allocator[Settings, Parameters, ClassParameters]`, so
    that a type checker knows them too.
    """

    driver: ClassVar[str]
    # Models for the parameters of claims and of classes. Without one, they are a dict.
    Parameters: ClassVar[type[BaseModel] | None] = None
    ClassParameters: ClassVar[type[BaseModel] | None] = None
    settings: SettingsT
    # Seconds after which a call of any hook is cancelled.
    timeout: float = 10.0
    # How many calls of `allocate` and `deallocate` may run at once, each for other claims.
    concurrency: int = 1

    _on_changed: Callable[[], object] | None = None
    _on_failure: Callable[[str, str, bool], object] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) is Allocator:
                names = ("Settings", "Parameters", "ClassParameters")
                for name, model in zip(names, get_args(base), strict=False):
                    if name not in vars(cls) and isclass(model) and issubclass(model, BaseModel):
                        setattr(cls, name, model)

    async def start(self) -> None:
        """Open connections and start background tasks. Called before any other hook."""

    async def restore(
        self, allocated: Sequence[Claim[ParametersT | None, ClassParametersT | None]]
    ) -> None:
        """Rebuild the books from every claim that is allocated. Called after `start`."""

    async def unsuitable_nodes(
        self, claims: Sequence[Claim[ParametersT, ClassParametersT]], nodes: Sequence[Node]
    ) -> Mapping[str, str]:
        """The names of the nodes on which these claims do not all fit, each with the reason."""
        return {}

    @abstractmethod
    async def allocate(
        self, claims: Sequence[Claim[ParametersT, ClassParametersT]], node: Node | None
    ) -> Sequence[Allocation]:
        """One allocation a claim, in order; or raise `Unsuitable`. It may be repeated.

        `node` is None for immediate allocation.
        """

    @abstractmethod
    async def deallocate(self, claim: Claim[ParametersT | None, ClassParametersT | None]) -> None:
        """Undo whatever `allocate` did for `claim.uid`: all of it, some or none."""

    async def make_room(
        self,
        claims: Sequence[Claim[ParametersT, ClassParametersT]],
        nodes: Sequence[Node],
        candidates: Sequence[Claim[ParametersT | None, ClassParametersT | None]],
    ) -> Mapping[str, Sequence[Claim]]:
        """By node name, the `candidates` whose release would let `claims` fit there.

        The candidates come least important first. This only advises: it must release nothing.
        """
        return {}

    async def reconcile(
        self, claims: Sequence[Claim[ParametersT | None, ClassParametersT | None]]
    ) -> None:
        """Free whatever the outside system holds for a claim that is not among `claims`.

        Called periodically. A claim with an `allocation` should hold exactly that. One without is
        being worked on: leave what it holds alone.
        """

    async def close(self) -> None:
        """Undo `start`."""

    def changed(self) -> None:
        """Say that outside capacity has changed, so that waiting pods are tried again.

        Any thread may call this.
        """
        if notify := self._on_changed:
            notify()

    def report_failure(self, claim_uid: str, reason: str, replace_pod: bool = False) -> None:
        """Say that a device of an allocated claim has failed. It may be repeated.

        With `replace_pod`, the claim's pods are evicted and it is released. Any thread may call
        this.
        """
        if notify := self._on_failure:
            notify(claim_uid, str(reason), bool(replace_pod))
