"""The page, on files."""

import asyncio
import re

from playwright.async_api import expect

from tests.scheduler.plugins.preemption.scenes import Scene
from tests.support.commands import CLUSTER, dra, write
from tests.support.dashboard import dashboard
from tests.support.device_bench import device, gpus, node_slice
from tests.support.team_cluster import running, waiting

MARKUP = '<img src=x onerror="fail()"><b>&amp;#?%'


def link(page, name):
    return page.get_by_role("link", name=name).first


async def test_who_is_on_a_failing_card_is_found_from_the_map(page, url):
    await page.goto(url)
    await expect(page.locator(".rack h2")).to_contain_text(["rack r1", "r2", "r3", "r4"])
    await expect(page.locator(".row .mark")).to_have_count(188)
    await link(page, "2 Tainted or unhealthy").click()
    await expect(page.locator(".row .name")).to_have_text(["node-04", "node-16"])
    await link(page, "node-04: 1 of 8 free, 1 faulty").click()
    card = page.locator("article.faulty")
    await expect(card).to_contain_text("gpu.example.com/xid=79:NoSchedule")
    await card.get_by_role("link", name="train-4", exact=True).click()
    await expect(page.locator("dd").first).to_have_text("in use")
    await link(page, "research/train-4").click()
    await expect(page.locator("h1")).to_contain_text("node-04, but holds a faulty device")

    await page.goto(f"{url}#/node/node-21")
    await expect(page.locator(".part")).to_contain_text(["gpu-0-half-0", "gpu-0-quarter-2"])
    await page.goto(f"{url}#/node/node-23")
    await expect(page.locator("article").first).to_contain_text("memory: 18Gi of 24Gi left")


async def test_search_and_filters_work_by_keyboard_and_live_in_the_url(page, url):
    names = page.locator(".row .name")
    await page.goto(url)
    await expect(names).to_have_count(24)
    await page.keyboard.press("/")
    await page.keyboard.type("chat-1")
    await expect(names).to_have_text([f"node-{n:02}" for n in (1, 11, 12, 13, 16, 17, 18)])
    await page.keyboard.press("Tab")
    await page.keyboard.type("vis")
    await expect(page.locator(".notice")).to_contain_text("No card matches")
    await page.keyboard.press("Home")
    await page.get_by_label("Group by").select_option("zone")
    await page.reload()
    await expect(page.locator(".rack h2")).to_contain_text(["zone z1", "zone z2"])
    await expect(page.get_by_role("searchbox")).to_have_value("chat-1")
    await page.get_by_label("Colour by").focus()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_contain_text("node-01")
    await page.go_back()
    await expect(names).to_have_count(7)


_LOOKS = """marks => marks.map(mark => {
    const style = getComputedStyle(mark);
    return [mark.textContent, style.backgroundImage !== "none", style.color, style.backgroundColor];
})"""


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
    return sum(w * p for w, p in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


async def test_marks_differ_without_colour_and_are_legible_in_light_and_dark(page, url):
    for scheme, colour, keys in (("light", "", 7), ("dark", "", 7), ("dark", "state", 4)):
        await page.emulate_media(color_scheme=scheme)
        await page.goto(f"{url}#/devices?colour={colour}")
        await expect(page.locator(".legend .mark")).to_have_count(keys)
        looks = await page.locator(".legend .mark").evaluate_all(_LOOKS)
        assert len({(text, half_filled) for text, half_filled, *_ in looks}) == keys
        for _, _, *colours in (look for look in looks if look[0]):
            darker, lighter = sorted(map(luminance, colours))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5
        behind = await page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (luminance(behind) > 0.5) == (scheme == "light")


async def test_what_waits_is_grouped_and_explained(page, url):
    await page.goto(url)
    await link(page, "Waiting").click()
    await expect(page.locator(".split nav h2")).to_contain_text(
        ["No room for the whole gang", "Too few free", "A selector is invalid", "at its limit"]
    )
    detail = page.locator(".explanation")
    await expect(detail).to_contain_text("gang pretrain needs room for 4 pods in one rack")
    await link(page, "segment").click()
    await page.reload()
    await expect(detail).to_contain_text("vision uses 28.5 of its limit of 32")


async def test_the_moves_of_explain_are_drawn(page, url, tmp_path):
    words = ("explain", "finetune-0", "-f", tmp_path / "objects.json", "-o", "json")
    [move] = (await asyncio.to_thread(dra, *words)).json["moves"]
    await page.goto(f"{url}#/waiting?pod=research/finetune-0")
    await expect(page.locator("ol li")).to_have_text(
        "{namespace}/{name} from {from} to {to}".format(**move)
    )
    await expect(page.locator(".moves .name")).to_have_text(sorted([move["from"], move["to"]]))
    await expect(page.locator(".moves .arrow")).to_have_count(1)
    source = page.locator(".moves .row", has_text=move["from"])
    await expect(source.locator(".moved")).to_have_count(2)


async def test_teams_are_shown_against_their_quotas(page, url):
    await page.goto(f"{url}#/teams")
    cells = page.get_by_role("row", name="vision gpus").locator(".number")
    await expect(cells).to_have_text(["28.5", "24", "4.5", "32"])
    cells = page.get_by_role("row", name="H100 80GB 168").locator(".number")
    await expect(cells).to_have_text(["168", "132", "0", "36", "0", "0"])
    await link(page, "vision").click()
    await expect(page.locator(".row .mark:not(.faded)")).to_have_count(29)


async def test_names_and_messages_stay_text(page, tmp_path):
    scene = Scene()
    taint = {"key": MARKUP, "effect": "NoSchedule"}
    odd = device(MARKUP, spec={"taints": [taint]}, model=MARKUP)
    scene.node("constructor", [odd], labels={"rack": MARKUP, "constructor": "x"})
    scene.add(node_slice(MARKUP, gpus(1), name="far", nodeName="", allNodes=True))
    running(scene, "constructor", "p", "constructor", MARKUP)
    waiting(scene, "b", "p", 1, schedulingGates=[{"name": MARKUP}])
    async with dashboard("-f", write(tmp_path, *scene.objects)) as url:
        await page.goto(url)
        for step, heading in (
            (".row", "constructor"),
            ("article a >> nth=1", "constructor/p"),
            ("dd a", "is bound to"),
            ("header a >> nth=1", "Waiting"),
            ("header a >> nth=2", "Teams"),
            ("header a", "Devices"),
            (".row >> nth=1", MARKUP),
        ):
            await page.locator(step).first.click()
            await expect(page.locator("h1")).to_contain_text(heading)
            await expect(page.locator("main")).to_contain_text(MARKUP)
            await expect(page.locator("main img")).to_have_count(0)


async def test_it_follows_the_files_and_says_what_to_do_when_there_is_nothing(page, tmp_path):
    scene = Scene()
    path = write(tmp_path, *scene.objects)
    async with dashboard("-f", path) as url:
        for view, advice in (
            ("waiting", "add its manifest"),
            ("teams", "create a DeviceQuota"),
            ("claim/a/%", "No such claim"),
            ("nowhere", "No such page"),
            ("devices", "kubectl get"),
        ):
            await page.goto(f"{url}#/{view}")
            await expect(page.locator(".notice")).to_contain_text(advice)
        path.write_text("{")
        await expect(page.get_by_role("alert")).to_contain_text(path.name)
        for n in range(601):
            scene.node(f"n{n}", gpus(1))
        write(tmp_path, *scene.objects)
        await expect(page.locator(".row")).to_have_count(600)
        await expect(page.get_by_role("alert")).to_be_empty()
        await link(page, "Show more").click()
        await expect(page.locator(".row")).to_have_count(601)
    await expect(page.get_by_role("alert")).to_contain_text("Start dra dashboard again")
    async with dashboard("-f", CLUSTER, listen=url.removeprefix("http://").rstrip("/")):
        await expect(page.locator(".row .name")).to_have_text(["n1", "n2"])
        await expect(page.get_by_role("alert")).to_be_empty()
