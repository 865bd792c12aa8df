"""`dra fleet`: keeps each Placement's bindings, status and PlacementDecisions current.

Placements are planned side by side, with no lock. A promise is made only if, at that moment, its
cluster has no other promise that the plan did not count. Those that lose this race take turns.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dra.api.errors import InputError
from dra.fleet import desired_state
from dra.fleet.choice import Candidate, admit, choose, to_assess
from dra.fleet.fit import Assessor, Fit, Promise, off_loop
from dra.fleet.hub import Hub
from dra.fleet.members import Member, Members
from dra.fleet.resources import ClusterProfile, Placement, PlacementBinding
from dra.fleet.workload import Workload, stored_workload
from dra.kube import ApiError, Client, Conflict, NotFound
from dra.runtime.lifecycle import background, forever
from dra.runtime.workqueue import Retry, WorkQueue
from dra.scheduler.framework import Code, Status
from dra.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_UNHEALTHY = Fit.unknown("its ClusterProfile says that its control plane is not healthy")
_ABSENT = Fit(Status.unresolvable("unknown: there is no ClusterProfile of this name"))
_LEAVING = Fit(Status.unresolvable("waiting: its withdrawn binding still has a finalizer"))
_UNWRITTEN = Fit.unknown("it fits, but its binding could not be written")

# A binding's key and workload, and whether it is in use.
_Promised = tuple[str, str, bool]


class _PromisesChanged(Retry):
    """A cluster has been promised to another Placement since this one was planned."""


@dataclass(frozen=True)
class _Assessment:
    """A fit, with what it was computed from, so that it is reused until that changes."""

    # Everything that the fit depends on.
    inputs: object
    promised: Sequence[_Promised]
    fit: Fit

    def counted(self, promised: Sequence[_Promised]) -> bool:
        """One that has come into use since takes no more than was held for it."""
        return set(promised) <= {*self.promised, *((k, w, True) for k, w, _ in self.promised)}


class Fleet:
    """The controller of Placements."""

    def __init__(
        self,
        client: Client,
        assessor: Assessor,
        *,
        members: Path | None,
        inventory: str,
        interval: float,
        timeout: float,
    ) -> None:
        self.ready = asyncio.Event()
        self.metrics = Metrics()
        self.members = Members(members, interval, timeout, self._reconsider_all)
        self._assessor = assessor
        self._interval = interval
        self._no_members = f"there is no ClusterProfile in the namespace {inventory}"
        self._hub = Hub(client, inventory)
        self._queue: WorkQueue[str] = WorkQueue(self._reconcile, longest_backoff=interval)
        # By placement and cluster: the last one.
        self._assessments: dict[str, dict[str, _Assessment]] = {}
        # By placement: what its PlacementDecisions were last made to say, and when.
        self._published: dict[str, tuple[object, float]] = {}
        self._turn = asyncio.Lock()
        self._hub.placements.subscribe(self._placement_changed)
        self._hub.bindings.subscribe(lambda *_: self._reconsider_all())
        self._hub.profiles.subscribe(self._profile_changed)

    async def run(self) -> None:
        """Until cancelled. Raises InputError if the hub cannot be used."""
        await self._hub.require_apis()
        await self._hub.void_earlier_writes()
        try:
            async with background() as tasks:
                for informer in self._hub.informers:
                    tasks.start(informer.run())
                await asyncio.gather(*(each.synced.wait() for each in self._hub.informers))
                tasks.start(self._queue.run())
                self.ready.set()
                await forever()
        finally:
            self.ready.clear()
            await self.members.close()

    async def drain(self) -> None:
        await self._queue.drain()

    def _placement_changed(self, old: Placement | None, new: Placement | None) -> None:
        if new:
            # Not for its status: an error that is worded anew each time would get no back-off.
            if old is None or old.metadata.generation != new.metadata.generation:
                self._queue.add(new.key)
        elif old:
            self._queue.add(old.key)
            self._reconsider_all()  # Its promises have ended.

    def _profile_changed(self, old: ClusterProfile | None, new: ClusterProfile | None) -> None:
        if new and not new.deleting:
            self.members.join(new.name)
        elif gone := new or old:
            self.members.leave(gone.name)
        if not (old and new and _profile_facts(old) == _profile_facts(new)):
            self._reconsider_all()

    def _reconsider_all(self) -> None:
        for key in self._hub.placements.objects:
            self._queue.add(key)

    async def _reconcile(self, key: str) -> None:
        await self.members.await_newcomers()
        try:
            try:
                await self._cycle(key)
            except _PromisesChanged:
                # Side by side again, all but one would lose again.
                async with self._turn:
                    await self._cycle(key)
        except ApiError as error:
            level = logging.DEBUG if isinstance(error, Conflict | NotFound) else logging.WARNING
            log.log(level, "Placement %s: trying again: %s", key, error)
            raise Retry from error
        # PlacementDecisions are not watched, and their API may come later.
        if key in self._hub.placements.objects:
            self._queue.add_after(key, self._interval)

    async def _cycle(self, key: str) -> None:
        placement = self._hub.placements.objects.get(key)
        if placement is None or placement.deleting:
            self._assessments.pop(key, None)
            self._published.pop(key, None)
            return
        hub, spec = self._hub, placement.spec
        try:
            workload = await off_loop(partial(stored_workload, spec.workload, placement.namespace))
        except InputError as error:
            kept = [b for b in hub.bindings_of(placement) if not (b.deleting or b.empty)]
            status = desired_state.invalid_status(placement, kept, str(error), time.time())
            await hub.report(placement, status)
            return
        stored = hub.bindings_of(placement)
        admitted, excluded = self._candidates(placement, stored)
        known = self._assessments.get(placement.key, {})
        asked = to_assess(spec, admitted)
        results = await asyncio.gather(
            *(self._assess(placement, workload, each, known.get(each.name)) for each in asked)
        )
        assessments = {each.name: result for each, result in zip(asked, results, strict=True)}
        self._assessments[placement.key] = assessments
        for candidate in asked:
            candidate.fit = assessments[candidate.name].fit
        latest = hub.placements.objects.get(placement.key)
        if latest is None or (latest.uid, latest.spec) != (placement.uid, spec):
            return  # It is queued again.

        bindings, failures = await self._write(latest, stored, choose(spec, admitted), assessments)
        candidates, cause = [*admitted, *excluded], str(failures[0]) if failures else ""
        notes = workload.notes if hub.profiles.objects else (self._no_members, *workload.notes)
        status = desired_state.status_of(latest, bindings, candidates, notes, time.time(), cause)
        await hub.report(latest, status)
        await self._publish(placement, bindings)
        if failures:
            raise failures[0]

    async def _write(
        self,
        placement: Placement,
        stored: Sequence[PlacementBinding],
        chosen: Sequence[Candidate],
        assessments: Mapping[str, _Assessment],
    ) -> tuple[list[PlacementBinding], list[ApiError]]:
        """The bindings that stand, and the failures. After one, nothing is withdrawn."""
        standing = {each.spec.cluster: each for each in stored if not (each.deleting or each.empty)}
        failures: list[ApiError] = []
        for each in chosen:
            with _noting(failures):
                standing[each.name] = await self._bind(placement, each, assessments.get(each.name))
            if each.name not in standing:
                each.fit = _UNWRITTEN
        wanted = {standing[each.name].key for each in chosen if each.name in standing}
        for binding in stored:
            if not (failures or binding.key in wanted or binding.deleting):
                with _noting(failures):
                    await self._hub.withdraw(binding)
                    log.info("Placement %s: withdrew %s", placement.key, binding.spec.cluster)
        return [b for b in standing.values() if failures or b.key in wanted], failures

    async def _publish(self, placement: Placement, bindings: Sequence[PlacementBinding]) -> None:
        """Unless that was done just now: any binding's change brings every Placement here."""
        content = placement.uid, {each.spec.cluster: each.status.reason for each in bindings}
        last, when = self._published.pop(placement.key, (None, 0.0))
        if content != last or time.monotonic() >= when + self._interval:
            when = time.monotonic()
            await self._hub.publish(placement, bindings)
        self._published[placement.key] = content, when

    def _candidates(
        self, placement: Placement, stored: Sequence[PlacementBinding]
    ) -> tuple[list[Candidate], list[Candidate]]:
        """Those that may have a binding, and those that may not."""
        policy = placement.spec.policy
        bindings = {each.spec.cluster: each for each in stored if each.deleting or not each.empty}
        profiles = {p.name: p for p in self._hub.profiles.objects.values() if not p.deleting}
        admitted: list[Candidate] = []
        excluded = [Candidate(n, fit=_ABSENT) for n in policy.cluster_names if n not in profiles]
        for name, profile in profiles.items():
            binding = bindings.get(name)
            candidate = Candidate(name, profile.labels, binding=binding)
            view = _UNHEALTHY if profile.unhealthy else self.members.by_name[name].view
            if (status := admit(policy, name, profile.labels)).code is not Code.SUCCESS:
                excluded.append(Candidate(name, fit=Fit(status)))
            elif binding and binding.deleting:
                excluded.append(Candidate(name, fit=_LEAVING))
            else:
                candidate.fit = view if isinstance(view, Fit) else candidate.fit
                admitted.append(candidate)
        return admitted, excluded

    async def _assess(
        self,
        placement: Placement,
        workload: Workload,
        candidate: Candidate,
        last: _Assessment | None,
    ) -> _Assessment:
        # The view and the promises are of one moment: a promise ends on what a view has shown.
        member = self.members.by_name.get(candidate.name) or Member()
        view = member.view if candidate.fit.status.code is Code.SKIP else candidate.fit
        if isinstance(view, Fit):
            return _Assessment(None, (), view)
        others = self._hub.promised_to_others(placement, candidate.name)
        if candidate.binding and candidate.promised(placement.spec):
            others = [each for each in others if each.seniority < candidate.binding.seniority]
        promised = _promised(others)
        inputs = (member, member.version, placement.spec.workload, promised)
        if last and last.inputs == inputs:
            return last
        promises = await off_loop(partial(_promises, others))
        fit = await self._assessor.assess(view, workload, promises, placement.namespace)
        return _Assessment(inputs, promised, fit)

    async def _bind(
        self, placement: Placement, chosen: Candidate, assessment: _Assessment | None
    ) -> PlacementBinding:
        binding = desired_state.binding_for(placement, chosen, self._hub.next_sequence)
        if binding == chosen.binding:
            return binding
        if not chosen.promised(placement.spec):
            others = _promised(self._hub.promised_to_others(placement, chosen.name))
            if assessment is None or not assessment.counted(others):
                raise _PromisesChanged
        binding = await self._hub.store(binding)
        if chosen.binding is None:
            log.info("Placement %s: selected %s", placement.key, chosen.name)
        return binding


@contextmanager
def _noting(failures: list[ApiError]) -> Iterator[None]:
    """A conflict is no failure. It ends the cycle, whose view is out of date."""
    try:
        yield
    except (Conflict, NotFound):
        raise
    except ApiError as error:
        failures.append(error)


def _profile_facts(profile: ClusterProfile) -> object:
    return profile.labels, profile.unhealthy, profile.deleting


def _promised(bindings: Sequence[PlacementBinding]) -> list[_Promised]:
    return [(each.key, each.spec.workload, each.status.in_use) for each in bindings]


def _promises(bindings: Sequence[PlacementBinding]) -> list[Promise]:
    promises = []
    for binding in bindings:
        with suppress(InputError):  # Edited by hand. Its own placement mends it.
            workload = stored_workload(binding.spec.workload, binding.namespace)
            promises.append(Promise(workload, holds=not binding.status.in_use))
    return promises
