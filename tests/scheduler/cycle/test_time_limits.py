"""Plugins and policies that do not return."""

import asyncio
import re
import threading
import time
from contextlib import suppress

import pytest

from dra.api.errors import InputError
from dra.devices.policy import DevicePolicy
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.cycle.plugin_calls import ask_async
from dra.scheduler.framework import Action, ClusterEvent, Code, Plugin, Status, kinds
from dra.scheduler.profiles import build_profiles
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.support import GPU, claim, decision_of, gpus, model, node, pod, profile_for

pytestmark = pytest.mark.timeout(60)
QUICK = {"hookSeconds": 0.05}


def spin(*_):
    while True:
        pass


def sleep(*_):
    time.sleep(600)


def wait_for_a_lock(*_):
    threading.Event().wait()


def backtrack(*_):
    re.match("(a+)+$", "a" * 60 + "b")


def catch_exceptions(*_):
    while True:
        with suppress(Exception):
            time.sleep(600)


def swallow_and_pass(*_):
    try:
        time.sleep(600)
    except BaseException:
        return


def profile_with(*objects, config=QUICK, **hooks):
    plugin = type("Hung", (Plugin,), {"__module__": __name__, **hooks})()
    return plugin, profile_for([node("n1"), node("n2"), *objects], plugin, config=config)


@pytest.mark.parametrize(
    ("hook", "hang"),
    [
        *((hook, spin) for hook in ("pre_filter", "filter_nodes", "pre_score", "score")),
        *(("filter", hang) for hang in (spin, sleep, wait_for_a_lock, backtrack)),
        *(("filter", hang) for hang in (catch_exceptions, swallow_and_pass)),
    ],
)
def test_the_attempt_fails_with_the_plugins_name(hook, hang, caplog):
    _, profile = profile_with(pod("p"), **{hook: hang})
    decision = decision_of(profile, pod("p"), 0)
    assert decision.code is Code.ERROR
    shown = hook.removesuffix("_nodes")
    assert (
        decision.message("ns") == f"plugin Hung failed in {shown}: it did not return within 0.05 s"
    )
    assert f"in {hang.__name__}" in caplog.text


def test_queueing_goes_on():
    event = ClusterEvent(kinds.NODE, Action.ADD, spin, spin)
    _, profile = profile_with(pre_enqueue=spin, sort_key=spin, events=lambda self: [event])
    assert profile.gate(pod("p")).reason.startswith("plugin Hung failed in pre_enqueue")
    assert profile.sort_key(pod("p")) == (float("inf"),)
    (event,) = profile.events["Hung"]
    assert (event.hint(pod("p"), None, None), event.affects(None, None)) == (True, None)


def test_setup_has_longer():
    profile_with(setup=lambda self: time.sleep(0.2))
    with pytest.raises(InputError, match=r"Hung failed in setup: it did not return within 0\.3 s"):
        profile_with(setup=sleep, config={"hookSeconds": 0.01})


def test_a_hook_that_calls_its_base_class_is_interrupted():
    _, profile = profile_with(
        pod("p"), filter=spin, filter_nodes=lambda *given: Plugin.filter_nodes(*given)
    )
    assert "did not return" in decision_of(profile, pod("p"), 0).message("ns")


@pytest.mark.parametrize("repeat", range(10))
def test_trials_are_undone(repeat, caplog):
    running = [pod(name, 4, nodeName=name) for name in ("n1", "n2")]

    def post_filter(self, state, waiting, rejections):
        while True:
            with self.handle.trial(state, waiting) as trial:
                trial.remove(running[0])
                trial.remove(running[1])
                assert not trial.rejections(self.handle.snapshot.index.all)

    config = {"hookSeconds": 0.01}
    _, profile = profile_with(*running, pod("p", 1), post_filter=post_filter, config=config)
    assert "did not return" in decision_of(profile, pod("p", 1), 0).message("ns")
    interrupted_in = re.findall(r'File "(.*)"', caplog.text)[-1]
    assert interrupted_in == __file__
    profile.at["post_filter"] = []
    assert "2 Insufficient cpu" in decision_of(profile, pod("p", 1), 0).message("ns")


class Endless(DevicePolicy):
    driver = GPU

    def choose(self, request, free):
        if request.claim.name == "choose":
            spin()
        yield request.default

    def configure(self, request, chosen):
        if request.claim.name == "configure":
            sleep()


@pytest.mark.parametrize("hook", ["choose", "configure"])
def test_a_policy_fails_only_its_pod_which_is_tried_again(hook):
    pods = [pod(name, claims=[name]) for name in (hook, "good")]
    objects = [node("n1"), gpus("n1", 2), model("DeviceClass", "gpu", spec={})]
    snapshot = Snapshot([*objects, claim(hook), claim("good"), *pods])
    (profile,) = build_profiles(
        SchedulerConfig(hookSeconds=0.4), snapshot, policies=[Endless()]
    ).values()
    bad, good = (decision_of(profile, each, 0) for each in pods)
    assert f"policy Endless failed in {hook}: it did not return within 0.4 s" in bad.message("ns")
    assert (bad.code, good.node) == (Code.ERROR, "n1")


async def test_a_plugin_that_hangs_for_every_pod_leaves_the_loop_its_turn(monkeypatch):
    monkeypatch.setattr("dra.runtime.time_limits._BURST_SECONDS", 0.2)
    called = []
    _, profile = profile_with(pre_enqueue=lambda self, p: (called.append(p), sleep()))
    reasons = [profile.gate(pod("p")).reason for _ in range(1000)]
    assert all("plugin Hung failed" in reason for reason in reasons)
    assert "within 0.0025 s" in reasons[1]
    assert len(called) < 100


async def forever(*_):
    await asyncio.Event().wait()


async def ignore_cancellation(*_):
    while True:
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            continue


async def block_after_waiting(*_):
    await asyncio.sleep(0)
    sleep()


@pytest.mark.parametrize(
    ("hook", "hang", "problem"),
    [
        *((hook, forever, "finish within 0.3 s") for hook in ("bind", "post_bind", "unreserve")),
        ("pre_bind", forever, "finish within 3 s"),
        ("bind", ignore_cancellation, "finish within 0.3 s"),
        ("pre_bind", block_after_waiting, "return within 0.01 s"),
        ("pre_bind", sleep, "return within 0.01 s"),
    ],
)
async def test_async_hooks_end(hook, hang, problem, monkeypatch):
    monkeypatch.setattr("dra.runtime.time_limits._CLEAN_UP_SECONDS", 0.1)
    plugin, _ = profile_with(config={"hookSeconds": 0.01}, **{hook: hang})
    status = await ask_async(plugin, hook, None, pod("p"), "n1")
    assert status.reason == f"plugin Hung failed in {hook}: it did not {problem}"
    assert not asyncio.current_task().cancelling()


async def test_waiting_is_not_blocking_and_can_be_cancelled():
    async def patient(*_):
        await asyncio.sleep(0.2)
        return Status.unschedulable("no")

    plugin, _ = profile_with(pre_bind=patient, bind=forever)
    assert (await ask_async(plugin, "pre_bind", None, pod("p"), "n1")).reason == "no"
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await ask_async(plugin, "bind", None, pod("p"), "n1")


def test_another_thread_is_not_interrupted_but_named(caplog, monkeypatch):
    monkeypatch.setattr("dra.runtime.watchdog._STUCK_SECONDS", 0.1)

    def until_named(*_):
        while "plugin Hung is stuck in pre_filter" not in caplog.text:
            time.sleep(0.01)

    _, profile = profile_with(pod("p"), pre_filter=until_named)
    codes = []
    thread = threading.Thread(target=lambda: codes.append(decision_of(profile, pod("p"), 0).code))
    thread.daemon = True
    thread.start()
    thread.join(30)
    assert codes == [Code.ERROR]


@pytest.mark.kubernetes(once=True)
async def test_the_live_scheduler_goes_on(cluster):
    class Picky(Plugin):
        def filter(self, state, pod, node):
            if pod.name == "bad":
                spin()

    await cluster.add_node("n1")
    await cluster.run_scheduler({"hookSeconds": 0.5}, plugins=[Picky()])
    await cluster.unschedulable(await cluster.add_pod("bad"), "plugin Picky failed in filter")
    assert await cluster.bound(await cluster.add_pod("good")) == "n1"


@pytest.mark.kubernetes(once=True)
async def test_a_start_that_never_finishes_is_refused(cluster):
    plugin = type("Hung", (Plugin,), {"__module__": __name__, "start": forever})()
    with pytest.raises(InputError, match=r"Hung cannot start: .*did not finish within 0\.3 s"):
        await cluster.run_scheduler({"hookSeconds": 0.01}, plugins=[plugin])
