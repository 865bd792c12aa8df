"""Keeps the snapshot told for which drivers a fence is in force.

A fence stops counting as soon as it changes, or can no longer be watched. It counts again once

1. the API server has denied a dry run of an allocation, from which the fence exempts nobody,
2. no allocation that was admitted before then can still land, and
3. the snapshot has all those that did land.

The dry run needs an unallocated claim. Until there is one, there is nothing to allocate either,
except for a pod with extended resources, whose claim comes last. Then we make one to test with.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from dra.api import kinds
from dra.api.claims import (
    PUBLISHED_FINALIZER,
    AllocatedDevices,
    AllocationResult,
    DeviceResult,
    ResourceClaim,
)
from dra.api.convert import V1, allocation_status
from dra.api.extended_resources import asked_for
from dra.api.pods import Pod
from dra.kube import ApiError, Conflict, Informer, NotFound
from dra.kube.claims import ClaimWriter
from dra.kube.client import MERGE_PATCH
from dra.kube.fence import (
    BINDING,
    DENIAL,
    LABELLED,
    POLICY,
    Fences,
    stored_fences,
    unreadable_fences,
)
from dra.kube.lease import LEASE_NAMESPACE
from dra.kube.transport import Params
from dra.runtime.lifecycle import background, forever
from dra.scheduler.claims.ownership import UNTESTED
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

_NOT_ENFORCED = "its policy is stored, but the API server does not enforce it yet"
# A denial may come from the policy as it was before a change, and speaks for one API server only.
# Each of them reloads its policies once a second.
_RELOAD_SECONDS = 1.5
_RETRY_SECONDS = 1.0
# In case a watch has died without a word, or an API server has come back without the plugin.
_RETEST_SECONDS = 10.0
# Always the same, so that the next scheduler deletes one that a crash has left.
_TEST_CLAIM = "dra-fence-test"


class FenceWatch:
    def __init__(self, snapshot: Snapshot, live: ClusterConnection) -> None:
        # Set once the fences have been looked at, whatever was found.
        self.settled = asyncio.Event()
        self._ledger = snapshot.claims
        self._extended = snapshot.extended_resources
        self._client = live.client
        self._pods = live.informer(kinds.POD)
        self._claims = live.informer(kinds.CLAIM)
        self._writer = ClaimWriter(live.client, self._claims)
        self._fences = Fences()
        self._can_test = asyncio.Event()
        self._tests = 0
        self._ledger.set_fences(self._fences)

    async def run(self) -> None:
        """Once the claims are listed."""
        self._claims.subscribe(self._claim_changed)
        self._pods.subscribe(self._pod_changed)
        while True:
            try:
                await self._watch()
            except ApiError as error:
                self._publish(unreadable_fences(error))
                log.debug("Cannot watch the fence: %s", error)
                self.settled.set()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self) -> None:
        """Raises ApiError."""
        if self._fences.unreadable:
            # Or an account that may only list would seem to have recovered at each try.
            brief: Params = {**LABELLED, "watch": "true", "timeoutSeconds": 1}
            for kind in (POLICY, BINDING):
                await self._client.request("GET", self._client.path(kind), None, brief)
        policies = Informer(self._client, POLICY, params=LABELLED)
        bindings = Informer(self._client, BINDING, params=LABELLED)
        async with background() as tasks:
            for informer in (policies, bindings):
                tasks.start(informer.run_until_failure())
            for informer in (policies, bindings):
                await informer.synced.wait()
            testing: asyncio.Task[object] | None = None
            known: object = None

            def start_over(*_: object) -> None:
                nonlocal testing, known
                stored = stored_fences(policies.objects.values(), bindings.objects.values())
                # The generation leaves out a change of status, or of the chart's other labels.
                objects = (*policies.objects.values(), *bindings.objects.values())
                state = stored, {(each.uid, each.metadata.generation) for each in objects}
                if state != known:
                    known = state
                    if testing:
                        testing.cancel()
                    untested = dict.fromkeys(stored.drivers, UNTESTED)
                    self._publish(replace(stored, faults={**stored.faults, **untested}))
                    testing = tasks.start(self._keep_testing())

            start_over()
            policies.subscribe(start_over)
            bindings.subscribe(start_over)
            await forever()

    async def _keep_testing(self) -> None:
        """Until the fences change."""
        since = time.monotonic()
        reloaded = since + _RELOAD_SECONDS * self.settled.is_set()
        while True:
            self._can_test.clear()
            try:
                await self._stop_writes(
                    filter(self._ledger.is_revoked, self._ledger.stored.values())
                )
                await asyncio.sleep(reloaded - time.monotonic())
                tested = await self._test()
                await self._delete_test_claim()
            except ApiError as error:
                log.warning("Cannot test the fence yet: %s", error)
                tested = True
                if untested := self._fences.drivers - self._fences.in_force:
                    self._note(dict.fromkeys(untested, f"a test of its policy failed: {error}"))
            self.settled.set()
            if self._fences.drivers == self._fences.in_force:
                await asyncio.sleep(_RETEST_SECONDS)
            elif tested:
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await self._can_test.wait()

    async def _test(self) -> bool:
        """False if there is no claim to test with."""
        claims = list(filter(_can_test_with, self._claims.objects.values()))
        if not claims and self._fences.drivers != self._fences.in_force:
            claims = await self._make_test_claim()
        if not (claims and self._fences.drivers):
            return False
        # In turn, so that one which some other policy protects does not hold everything up.
        self._tests += 1
        claim = claims[self._tests % len(claims)]
        drivers = sorted(self._fences.drivers)
        try:
            denied = {driver for driver in drivers if await self._is_denied(claim, driver)}
        except ApiError:
            if (current := await self._claims.reread(claim)) and _can_test_with(current):
                raise
            return True  # It was allocated or deleted meanwhile, which says nothing of the fence.
        self._note(dict.fromkeys(self._fences.drivers - denied, _NOT_ENFORCED))
        if denied - self._fences.in_force:
            await self._catch_up()
            faults = {d: fault for d, fault in self._fences.faults.items() if d not in denied}
            self._publish(replace(self._fences, faults=faults))
        return True

    async def _make_test_claim(self) -> list[ResourceClaim]:
        """Only while a pod may be waiting for it."""
        if not any(map(self._may_get_a_claim, self._pods.objects.values())):
            return []
        request = {"name": "none", "exactly": {"deviceClassName": _TEST_CLAIM}}
        metadata = {"name": _TEST_CLAIM, "namespace": LEASE_NAMESPACE}
        body = {"metadata": metadata, "spec": {"devices": {"requests": [request]}}}
        return [self._claims.observe(await self._client.create(kinds.CLAIM, body))]

    async def _delete_test_claim(self) -> None:
        claim = self._claims.objects.get(f"{LEASE_NAMESPACE}/{_TEST_CLAIM}")
        if claim and self._fences.drivers == self._fences.in_force:
            await self._client.delete(claim)

    def _may_get_a_claim(self, pod: Pod) -> bool:
        # Whatever the classes are, so that one which comes later need not be waited for.
        possible = self._client.served.api_version(kinds.CLAIM) == V1
        return possible and self._extended.makes_claim_for(pod) and bool(asked_for(pod))

    async def _is_denied(self, claim: ResourceClaim, driver: str) -> bool:
        request, _ = next(iter(claim.spec.devices.requests[0].alternatives()))
        result = DeviceResult(request=request, driver=driver, pool="dry-run", device="dry-run")
        allocation = AllocationResult(devices=AllocatedDevices(results=(result,)))
        status = allocation_status(self._client.served.api_version(kinds.CLAIM), allocation)
        path = self._client.path(kinds.CLAIM, claim.namespace, claim.name, "status")
        try:
            await self._client.request(
                "PATCH", path, {"status": status}, {"dryRun": "All"}, MERGE_PATCH
            )
        except ApiError as error:
            if f"{DENIAL}{driver};" in str(error):
                return True
            raise
        return False

    async def _catch_up(self) -> None:
        claims, _ = await self._client.list(kinds.CLAIM)
        for claim in claims:
            self._claims.observe(claim)
        await self._stop_writes(claims)

    async def _stop_writes(self, claims: Iterable[ResourceClaim]) -> None:
        """A scheduler adds its finalizer before it allocates. A write that it has sent since is
        admitted anew, or refused, if the claim changes first."""

        async def stop(claim: ResourceClaim) -> None:
            with suppress(NotFound):
                try:
                    await self._writer.bump_version(claim)
                except Conflict:
                    await self._claims.reread(claim)

        async with background() as tasks:
            stopping = [
                tasks.start(stop(claim))
                for claim in claims
                if claim.status.allocation is None
                and PUBLISHED_FINALIZER in claim.metadata.finalizers
            ]
            for task in stopping:
                await task

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new and _can_test_with(new):
            self._can_test.set()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not self._can_test.is_set() and self._may_get_a_claim(new):
            self._can_test.set()

    def _note(self, faults: dict[str, str]) -> None:
        self._publish(replace(self._fences, faults={**self._fences.faults, **faults}))

    def _publish(self, fences: Fences) -> None:
        before, self._fences = self._fences, fences
        if fences == before:
            return
        self._ledger.set_fences(fences)
        if fences.unreadable:
            log.warning("No published device is allocated: %s", fences.unreadable)
        for driver in sorted(fences.in_force - before.in_force):
            log.info("The fence of driver %s is in force", driver)
        for driver in sorted({*before.drivers, *fences.faults} - fences.in_force):
            fault = fences.fault(driver) or "its policy has gone"
            if fault not in (before.fault(driver), UNTESTED):
                log.warning("Driver %s has no fence in force: %s", driver, fault)


def _can_test_with(claim: ResourceClaim) -> bool:
    requests = claim.spec.devices.requests
    unallocated = claim.status.allocation is None and not claim.deleting
    return bool(unallocated and not claim.spec.controller and requests)
