"""The gRPC service, called as a kubelet calls it, with claims in a real API server."""

import asyncio
import shutil
import time

import pytest

from dra.node import ClaimError, ContainerEdits, InputError, server, service
from dra.testing import Kubelet
from tests.node.support import (
    DRIVER,
    NODE,
    Recorder,
    Settings,
    allocate,
    allocated_claim,
    allocation,
    claim_files,
    serving,
)
from tests.support.proxy import FaultProxy

once = pytest.mark.kubernetes(once=True)


async def test_a_claim_is_prepared_once_and_unprepared_once(cluster, kubelet):
    config = {"apiVersion": "test.example.com/v1", "kind": "Config", "speed": 3}
    claim = await allocated_claim(cluster, "c", "a", "b", parameters=config, data={"vlan": 7})
    async with serving(cluster, kubelet, Recorder()) as driver:
        assert await kubelet.register() == [DRIVER]
        [first] = await kubelet.prepare(DRIVER, claim)
        assert (first.error, first.env) == ("", {"default": "a,b"})
        assert await kubelet.prepare(DRIVER, claim) == [first]
        assert await kubelet.unprepare(DRIVER, claim) == [""]
        assert await kubelet.unprepare(DRIVER, claim) == [""]
    assert driver.calls == ["prepare c", "unprepare c"]
    prepared, unprepared = driver.claims
    assert (prepared.data, prepared.requests[0].parameters) == ({"vlan": 7}, Settings(speed=3))
    assert unprepared == prepared
    assert not claim_files(kubelet)
    assert not list(kubelet.kubelet_dir.rglob("*.sock"))


@once
@pytest.mark.parametrize("version", ["1.29", "1.30", "1.31", "1.32", "1.33", "1.34"])
async def test_each_kubelet_gets_the_reply_that_it_expects(cluster, version):
    node = await cluster.add_node(NODE)
    await cluster.patch(
        node, {"status": {"nodeInfo": {"kubeletVersion": f"v{version}.2-x"}}}, "status"
    )
    claim = await allocated_claim(cluster, "c", "a", "b")
    with Kubelet(version) as kubelet:
        async with serving(cluster, kubelet, Recorder()):
            [answer] = await kubelet.prepare(DRIVER, claim)
    assert answer.env == {"default": "a,b"}
    assert answer.devices == (["default/p/a", "default/p/b"] if version >= "1.31" else [])


@pytest.mark.kubernetes(since="1.31", once=True)
async def test_an_unshareable_claim_is_prepared_for_one_pod_only(cluster, kubelet):
    consumers = [
        {"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}
        for name in "ab"
        for pod in [await cluster.add_pod(name)]
    ]
    claim = await allocated_claim(cluster, "c", shareable=False)
    async with serving(cluster, kubelet, Recorder()):
        await cluster.patch(claim, {"status": {"reservedFor": consumers}}, "status")
        [refused] = await kubelet.prepare(DRIVER, claim)
        await cluster.patch(claim, {"status": {"reservedFor": consumers[:1]}}, "status")
        [prepared] = await kubelet.prepare(DRIVER, claim)
    assert "cannot be shared, but is reserved for a, b" in refused.error
    assert (prepared.error, prepared.env) == ("", {"default": "dev-0"})


async def test_each_failure_stays_with_its_claim(cluster, kubelet):
    replaced = await allocated_claim(cluster, "replaced")
    deleted = await allocated_claim(cluster, "deleted")
    await cluster.delete(replaced)
    await cluster.delete(deleted)
    await allocated_claim(cluster, "replaced")
    expected = {
        "its UID is": replaced,
        "does not exist": deleted,
        "is not allocated": await cluster.add_claim("waiting", "any"),
        "not available on node n1": await allocated_claim(cluster, "far", node="n2"),
        f"no device of {DRIVER}": await allocated_claim(cluster, "other", driver="x.example.com"),
        "bad config: speed: Input": await allocated_claim(cluster, "x", parameters={"speed": "a"}),
        "/refused: too hot\\x1b": await allocated_claim(cluster, "refused"),
        "KeyError: 'bug'": await allocated_claim(cluster, "buggy"),
        "was cancelled": await allocated_claim(cluster, "cancelled"),
    }
    good = await allocated_claim(cluster, "good")
    async with serving(cluster, kubelet, Recorder()) as driver:
        driver.faults = {
            "prepare refused": ClaimError("too hot\x1b"),
            "prepare buggy": KeyError("bug"),
            "prepare cancelled": asyncio.CancelledError(),
        }
        *failures, success = await kubelet.prepare(DRIVER, *expected.values(), good)
        for text, answer in zip(expected, failures, strict=True):
            assert text in answer.error
            assert not answer.env
        assert (success.error, success.env) == ("", {"default": "dev-0"})
        driver.calls.clear()
        assert not any(await kubelet.unprepare(DRIVER, *expected.values(), good))
    begun = ("buggy", "cancelled", "good", "refused")
    assert sorted(driver.calls) == [f"unprepare {name}" for name in begun]
    assert not claim_files(kubelet)


@once
async def test_no_name_in_a_request_leaves_the_drivers_folders(cluster, kubelet):
    bystander = kubelet.kubelet_dir / "plugins" / "bystander.json"
    real = (await allocated_claim(cluster, "c"))["metadata"]
    uids = ["../../bystander", str(bystander.with_suffix("")), "", "..", "a\0b", "a" * 300]
    bad = [{"metadata": real | {"uid": uid}} for uid in uids]
    async with serving(cluster, kubelet, Recorder()) as driver:
        bystander.write_text("{}")
        assert all("not a claim UID" in each.error for each in await kubelet.prepare(DRIVER, *bad))
        assert all("not a claim UID" in each for each in await kubelet.unprepare(DRIVER, *bad))
        for name in ("", "..", "x/../c", "c/status"):
            [answer] = await kubelet.prepare(DRIVER, {"metadata": real | {"name": name}})
            assert answer.error
    assert (driver.calls, claim_files(kubelet), bystander.read_text()) == ([], [], "{}")


@once
async def test_a_slow_claim_holds_up_no_other_and_is_finished_meanwhile(
    cluster, kubelet, monkeypatch
):
    slow, quick = [await allocated_claim(cluster, name) for name in ("slow", "quick")]
    async with serving(cluster, kubelet, Recorder()) as driver:
        driver.faults["prepare slow"] = release = asyncio.Event()
        await kubelet.prepare(DRIVER, quick)
        monkeypatch.setattr(service, "_LONGEST_WAIT", 3)
        late, done = await kubelet.prepare(DRIVER, slow, quick)
        assert ("still at work" in late.error, done.error) == (True, "")
        monkeypatch.undo()
        retries = asyncio.gather(*(kubelet.prepare(DRIVER, slow) for _ in range(3)))
        await kubelet.prepare(DRIVER, quick)
        assert not retries.done()
        release.set()
        assert [answer.env for [answer] in await retries] == [{"default": "dev-0"}] * 3
    assert driver.calls == ["prepare quick", "prepare slow"]


@once
async def test_a_restart_repeats_nothing_but_a_reboot_prepares_again(cluster, kubelet, monkeypatch):
    claim = await allocated_claim(cluster, "c")
    calls = []
    for boot in ("first", "first", "second", "second"):
        monkeypatch.setattr(server, "_boot_id", lambda boot=boot: boot)
        async with serving(cluster, kubelet, Recorder()) as driver:
            [answer] = await kubelet.prepare(DRIVER, claim)
        assert answer.env == {"default": "dev-0"}
        calls.append(len(driver.calls))
        shutil.rmtree(kubelet.cdi_dir)
    assert calls == [1, 0, 1, 0]


@once
async def test_a_call_that_blocks_the_event_loop_is_interrupted(cluster, kubelet, monkeypatch):
    class Blocking(Recorder):
        async def prepare(self, claim):
            if claim.name == "stuck":
                time.sleep(600)
            return await super().prepare(claim)

    monkeypatch.setattr("dra.node.driver_calls._BLOCKING_SECONDS", 0.3)
    claims = [await allocated_claim(cluster, name) for name in ("stuck", "good")]
    async with serving(cluster, kubelet, Blocking()):
        stuck, good = await kubelet.prepare(DRIVER, *claims)
    assert "did not return within 0.3 s" in stuck.error
    assert good.env


async def test_failed_calls_are_repeated(cluster, kubelet):
    claim = await allocated_claim(cluster, "c")
    async with serving(cluster, kubelet, Recorder()) as driver:
        driver.faults = {"prepare c": OSError("busy"), "unprepare c": OSError("busy")}
        assert "busy" in (await kubelet.prepare(DRIVER, claim))[0].error
        assert (await kubelet.prepare(DRIVER, claim))[0].env
        assert "busy" in (await kubelet.unprepare(DRIVER, claim))[0]
        assert (await kubelet.prepare(DRIVER, claim))[0].env  # Half undone is not prepared.
        assert await kubelet.unprepare(DRIVER, claim) == [""]
    assert driver.calls == ["prepare c", "prepare c", "unprepare c", "prepare c", "unprepare c"]


async def test_a_claim_allocated_anew_gives_up_its_old_devices_first(cluster, kubelet):
    claim = await allocated_claim(cluster, "c", "old")
    async with serving(cluster, kubelet, Recorder()) as driver:
        await kubelet.prepare(DRIVER, claim)
        await allocate(cluster, claim, None)
        await allocate(cluster, claim, allocation(["new"]))
        assert (await kubelet.prepare(DRIVER, claim))[0].env == {"default": "new"}
    assert driver.calls == ["prepare c", "unprepare c", "prepare c"]
    assert [each.requests[0].devices[0].name for each in driver.claims] == ["old", "old", "new"]


@once
async def test_unprepare_needs_neither_the_api_server_nor_config_that_is_still_valid(
    cluster, kubelet
):
    class Stricter(Settings):
        required: int

    claim = await allocated_claim(cluster, "c", parameters={"speed": 2})
    async with (
        FaultProxy(cluster.kubeconfig) as proxy,
        serving(cluster, kubelet, Recorder(), kubeconfig=proxy.kubeconfig) as driver,
    ):
        await kubelet.prepare(DRIVER, claim)
        proxy.fail(403, times=None)
        assert "the API server: injected" in (await kubelet.prepare(DRIVER, claim))[0].error
        driver.Parameters = Stricter
        assert await kubelet.unprepare(DRIVER, claim) == [""]
    assert driver.claims[-1].requests[0].parameters.speed == 2


@once
async def test_claims_that_have_gone_are_swept_unless_a_container_may_use_them(
    cluster, kubelet, monkeypatch
):
    claims = [await allocated_claim(cluster, name) for name in "abc"]
    # The sweep goes by UID, so it has passed the other two when it reaches `gone`.
    running, wanted, gone = sorted(claims, key=lambda claim: claim["metadata"]["uid"])
    async with serving(cluster, kubelet, Recorder()) as driver:
        driver.faults = {f"prepare {c['metadata']['name']}": OSError() for c in (wanted, gone)}
        await kubelet.prepare(DRIVER, *claims)
    await cluster.delete(running)
    await cluster.delete(gone)
    async with serving(cluster, kubelet, Recorder()) as driver:
        await cluster.wait_for(lambda: driver.calls)
    assert driver.calls == [f"unprepare {gone['metadata']['name']}"]
    monkeypatch.setattr(server, "_boot_id", lambda: "after a reboot")
    async with serving(cluster, kubelet, Recorder()) as driver:
        await cluster.wait_for(lambda: driver.calls)
    assert driver.calls == [f"unprepare {running['metadata']['name']}"]


@once
async def test_a_damaged_checkpoint_is_reported_and_kept(cluster, kubelet, caplog):
    damaged, whole = [await allocated_claim(cluster, name) for name in ("damaged", "whole")]
    async with serving(cluster, kubelet, Recorder()):
        await kubelet.prepare(DRIVER, damaged, whole)
    [path] = kubelet.kubelet_dir.rglob(f"claims/{damaged['metadata']['uid']}.json")
    path.write_text(content := path.read_text().replace("dev-0", "dev-1"))
    async with serving(cluster, kubelet, Recorder()) as driver:
        await cluster.wait_for(lambda: f"{path} is unusable" in caplog.text)
        assert "checksum" in (await kubelet.prepare(DRIVER, damaged))[0].error
        refusal, success = await kubelet.unprepare(DRIVER, damaged, whole)
        assert (str(path) in refusal, success, path.read_text()) == (True, "", content)
        path.unlink()  # The remedy that the message gives.
        assert await kubelet.unprepare(DRIVER, damaged) == [""]
    assert (driver.calls, claim_files(kubelet)) == (["unprepare whole"], [])


@once
@pytest.mark.parametrize(
    ("edits", "error"),
    [
        (dict, ""),
        (lambda: {"default": ContainerEdits()}, ""),
        (lambda: None, "must return a dictionary"),
        (lambda: {"../typo": ContainerEdits()}, "keys from ['default']"),
        (lambda: {"default": ContainerEdits(env={"A=B": ""})}, "invalid ContainerEdits: env"),
    ],
)
async def test_what_a_driver_returns_is_checked(cluster, kubelet, edits, error):
    class Odd(Recorder):
        async def prepare(self, claim):
            return edits()

    async with serving(cluster, kubelet, Odd()):
        [answer] = await kubelet.prepare(DRIVER, await allocated_claim(cluster, "c"))
    assert error in answer.error if error else not answer.error
    assert not list(kubelet.cdi_dir.iterdir())


@once
async def test_a_server_that_cannot_start_says_why(cluster, kubelet):
    async def refused(match, **options):
        with pytest.raises(InputError, match=match):
            async with serving(cluster, kubelet, Recorder(), **options):
                pass

    (file := kubelet.kubelet_dir / "file").touch()
    await refused("has no node n2", node="n2")
    await refused("node must be a lower-case DNS name", node="n1,spec.driver=x")
    await refused("Use a shorter kubelet folder", kubelet_dir=kubelet.kubelet_dir / ("x" * 80))
    await refused("name another kubelet folder", kubelet_dir=file)
    await refused("Name another CDI folder", cdi_dir=file)
    await refused("more than 0 seconds", interval=0)
    async with serving(cluster, kubelet, Recorder()):
        await refused("Another process serves")
        assert await kubelet.register() == [DRIVER]
