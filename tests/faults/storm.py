"""One run: rounds of faults under load, a look at the cluster at rest after each, and a verdict.

The seed fixes the order of the faults and their choices. Timing is the machine's.
"""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import asynccontextmanager

from dra.controller.config import ControllerConfig
from dra.runtime.lifecycle import background
from dra.testing import Cluster, ControlPlane
from tests.faults import checker, fence
from tests.faults.faults import Faults
from tests.faults.history import API_SERVER_FLAGS, CLAIMS, PODS, History, State
from tests.faults.ledger import DRIVER, Ledger
from tests.faults.replicas import Replicas
from tests.faults.workload import Workload

# Of those on processes, and of those on requests.
_FAULTS_AT_ONCE = 3
_TRIES = 30
_SECONDS_TO_WORK = 300
# Less than the controller's recheck and the scheduler's sweep, so that no timer comes to help.
_SECONDS_TO_REST = 45
# What has landed late is freed by a timer, though.
_SECONDS_TO_RECONCILE = ControllerConfig().recheck_seconds


class Storm:
    def __init__(self, cluster, folder, seed, lease_seconds, accounts, ledger, url):
        """`accounts` has each program's kubeconfig if there is a fence, and is empty otherwise."""
        self.lease_seconds = lease_seconds
        self.cluster = cluster
        self.history = History(_etcd(cluster.control_plane), cluster.namespace)
        self.ledger = ledger
        self.struck = Counter()
        self._rng = random.Random(seed)
        self._unrest = []
        schedulers = ["dra-scheduler", *["default-scheduler"] * bool(accounts)]
        self.workload = Workload(
            cluster, self.history.now, random.Random(f"pods {seed}"), schedulers
        )

        config = folder / "controller.yaml"
        token, self._callers = folder / "token", folder / "callers"
        token.write_text(ledger.token)
        self._callers.touch()
        settings = {"url": url, "token_file": str(token), "callers": str(self._callers)}
        config.write_text(json.dumps({"allocators": {DRIVER: {"settings": settings}}}))
        allocator = ("--allocator=tests.faults.ledger:Ports", f"--config={config}")
        scheduler = (
            [f"--own={each}" for each in fence.DRIVERS] if accounts else ["--sole-scheduler"]
        )
        settings = folder / "scheduler.yaml"
        settings.write_text(json.dumps({"gangs": {"shortSeconds": _SECONDS_TO_REST / 3}}))
        scheduler.append(f"--config={settings}")
        self.programs = [
            Replicas(cluster, folder, lease_seconds, name, *options, kubeconfig=accounts.get(name))
            for name, options in (("scheduler", scheduler), ("controller", allocator))
        ]
        self.faults = Faults(cluster, self.programs)

    async def round(self, *, one_of_each=False, at_least=None):
        """Pods go on arriving after the faults until `work_done` has the counts in `at_least`."""

        async def deal(deck):
            while deck:
                name, fault, rng = deck.pop()
                for _ in range(_TRIES):
                    if await fault(rng):
                        self.struck[name] += 1
                        break

        self.workload.arriving = self.workload.leaving = True
        async with asyncio.TaskGroup() as dealers:
            for kinds in (self.faults.on_processes, self.faults.on_requests):
                deck = [
                    (name, fault, random.Random(self._rng.random()))
                    for name, (times, fault) in kinds.items()
                    for _ in range(1 if one_of_each else times)
                ]
                self._rng.shuffle(deck)
                for _ in range(_FAULTS_AT_ONCE):
                    dealers.create_task(deal(deck))
        await self.cluster.wait_for(
            lambda: self.work_done() >= Counter(at_least),
            timeout=_SECONDS_TO_WORK,
            what=f"{at_least}",
        )
        self.workload.arriving = self.workload.leaving = False
        await self._expect(self._check_at_rest)

    async def end(self):
        """Each pod fits once others have gone, so all must be bound in turn."""
        self.workload.leaving = True
        self.ledger.failing = 0
        await self.cluster.wait_for(lambda: not self.ledger.under_way, what="late requests to land")
        await self._expect(self._check_reconciled, _SECONDS_TO_RECONCILE + _SECONDS_TO_REST)
        await self._expect(lambda now, _: [f"pod {name} is never bound" for name in now[PODS]])
        await self.workload.delete_claims()
        await self._expect(checker.check_empty)

    async def violations(self):
        await self._catch_up()
        return [
            *checker.check_history(self.history.writes, self.workload.limits),
            *checker.check_ledger(self.history.writes, self.ledger.entries),
            *checker.check_turns("allocator calls", self._callers.read_text().split()),
            *(found for program in self.programs for found in program.check()),
            *self._unrest,
        ]

    def work_done(self):
        done, state = Counter(), State()
        for write in self.history.writes:
            old, new = state.apply(write), write.obj
            if write.kind == PODS and old and new:
                bound = checker.node_of(old) != checker.node_of(new)
                done[f"pods bound by {new['spec']['schedulerName']}"] += bound
                if bound and (gang := checker.gang_of(new)):
                    placed = sum(bool(checker.node_of(p)) for p in checker.gangs(state)[gang])
                    kinds = " and ".join(sorted(name[:-2] for name in checker.claim_names(new)))
                    done[f"gangs bound whole, with {kinds}"] += placed == checker.size_of_gang(new)
            elif write.kind == CLAIMS and new and not checker.allocation_of(old):
                held = checker.held_by_kind(state[CLAIMS].values())
                at_limit = any(held[kind] == n for kind, n in self.workload.limits.items())
                done["allocations at a quota's limit"] += at_limit and bool(checker.devices_of(new))
                done["claims made for extended resources"] += not old and checker.is_extended(new)
                for driver in {driver for driver, _ in checker.devices_of(new)}:
                    done[f"{'negotiated' if driver == DRIVER else 'published'} allocations"] += 1
        done.update(self.ledger.counts)
        done["processes"] = sum(len(program.members) for program in self.programs)
        done["revisions"] = len({write.revision for write in self.history.writes})
        return done

    async def _catch_up(self):
        await self.cluster.wait_for(self.history.is_current, what="the history to be complete")

    def _check_at_rest(self, now, held):
        return checker.check_at_rest(now, held, self.ledger.landed_late(), self.workload.limits)

    def _check_reconciled(self, *_):
        return [f"{name} landed late, and is never freed" for name in self.ledger.landed_late()]

    async def _expect(self, check, seconds=_SECONDS_TO_REST):
        deadline = time.monotonic() + seconds
        while True:
            await self._catch_up()
            found = check(self.history.now, self.ledger.held())
            if not (found or self.workload.cordoned) or time.monotonic() > deadline:
                revision = self.history.writes[-1].revision
                self._unrest += [f"revision {revision}, at rest: {text}" for text in found]
                return
            await asyncio.sleep(0.2)


def _etcd(plane):
    return f"http://127.0.0.1:{plane._etcd_port}"


@asynccontextmanager
async def storm(version, folder, seed, *, own=False):
    """Leaves the processes' logs, the ledger and the history in `folder`.

    With `own`, half of the pods are kube-scheduler's, and dra allocates for them behind the fence.
    """
    began = time.monotonic()
    with ControlPlane(version, api_server_flags=API_SERVER_FLAGS) as plane:
        # On a busy machine, no leader could keep a lease as short as an idle one allows.
        lease_seconds = min(max(round((time.monotonic() - began) / 2), 2), 10)
        async with Cluster(plane) as cluster, background() as tasks:
            accounts = await fence.install(cluster) if own else {}
            if own:
                await asyncio.to_thread(plane.start_kube_scheduler)
                tasks.start(fence.keep_kube_scheduler_running(plane))
            ledger = Ledger(_etcd(plane), random.Random(f"fabric {seed}"))
            url = await ledger.start()
            made = Storm(cluster, folder, seed, lease_seconds, accounts, ledger, url)
            try:
                tasks.start(made.history.record())
                await cluster.wait_for(lambda: made.history.writes)
                for program in made.programs:
                    tasks.start(program.run())
                await made.workload.set_up()
                tasks.start(made.workload.run())
                yield made
            finally:
                lines = (json.dumps(write) + "\n" for write in made.history.writes if write.kind)
                (folder / "history.jsonl").write_text("".join(lines))
                lines = (json.dumps(entry) + "\n" for entry in ledger.entries)
                (folder / "ledger.jsonl").write_text("".join(lines))
                await ledger.close()
