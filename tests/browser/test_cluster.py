"""The page, on a real API server."""

import asyncio

import pytest
from playwright.async_api import expect

from dra.telemetry.ids import JAEGER_VARIABLE, trace_link
from dra_example.fabric import RACK, Fabric
from tests.support.commands import limited_user
from tests.support.dashboard import dashboard
from tests.support.random_devices import GPU

pytestmark = pytest.mark.kubernetes(since="1.31", once=True)


@pytest.fixture(autouse=True)
async def one_gpu(cluster):
    await cluster.add_node("n1", {RACK: "a"})
    await cluster.add_slice("n1", GPU, ["gpu-0"])
    await cluster.add_device_class("gpu", driver=GPU)


async def test_it_follows_the_cluster_without_a_reload(cluster, page, monkeypatch):
    monkeypatch.setenv(JAEGER_VARIABLE, "http://jaeger.example")
    await cluster.add_class("fabric", Fabric.driver)
    await cluster.run_scheduler()
    await cluster.run_controller(Fabric())
    async with dashboard("--kubeconfig", cluster.kubeconfig) as url:
        await page.goto(url)
        await expect(page.locator(".row .mark.free")).to_have_count(1)
        await page.get_by_role("searchbox").press_sequentially("n1")
        claim = await cluster.add_claim("a", "gpu")
        first = await cluster.add_pod("first", [claim, await cluster.add_claim("f", "fabric")])
        await expect(page.locator(".row .mark.held")).to_have_count(1)
        await expect(page.get_by_role("row", name=Fabric.driver)).to_contain_text("n1")
        await expect(page.get_by_role("searchbox")).to_be_focused()

        await page.goto(f"{url}#/claim/{cluster.namespace}/a")
        trace = page.get_by_role("link", name="Open in Jaeger")
        await expect(trace).to_have_attribute("href", trace_link(claim["metadata"]["uid"]))

        await page.goto(f"{url}#/waiting")
        await expect(page.locator(".notice")).to_contain_text("No pod waits")
        await cluster.add_pod("second", [await cluster.add_claim("b", "gpu")])
        await expect(page.locator(".explanation")).to_contain_text(f"{cluster.namespace}/first")
        await cluster.delete_pod(first)
        await expect(page.locator(".notice")).to_contain_text("No pod waits")


async def test_it_says_when_the_cluster_is_away_and_recovers(cluster, page):
    async with dashboard("--kubeconfig", cluster.kubeconfig) as url:
        await page.goto(url)
        await expect(page.locator(".row")).to_have_count(1)
        await asyncio.to_thread(cluster.control_plane.stop_api_server)
        try:
            await expect(page.get_by_role("alert")).to_contain_text("kubectl cluster-info")
            await expect(page.locator(".row")).to_have_count(1)
        finally:
            await asyncio.to_thread(cluster.control_plane.start_api_server)
        await cluster.add_slice("n2", GPU, ["gpu-0"])
        await expect(page.locator(".row")).to_have_count(2)
        await expect(page.get_by_role("alert")).to_be_empty()


async def test_a_user_who_may_see_nothing_is_told_what_to_ask_for(cluster, page):
    async with dashboard("--kubeconfig", await limited_user(cluster)) as url:
        await page.goto(url)
        await expect(page.locator(".notice")).to_contain_text("list and watch resourceslices")
        await page.get_by_role("link", name="Waiting").click()
        await expect(page.locator(".notice")).to_contain_text("list and watch pods")


async def test_a_user_who_may_only_list_a_part_sees_that_part_change(cluster, page):
    own = ["pods", "resourceclaims"]
    user = await limited_user(cluster, own_namespace=own, everywhere=["resourceslices"])
    async with dashboard("--kubeconfig", user) as url:
        await page.goto(url)
        await expect(page.locator(".row .mark.unknown")).to_have_count(1)
        await expect(page.locator(".notes")).to_contain_text(f"outside {cluster.namespace}")
        await page.get_by_role("link", name="Waiting").click()
        await cluster.add_pod("p", [await cluster.add_claim("c", "gpu")])
        await expect(page.locator(".split nav h2")).to_contain_text("Your rights hide the cause")
