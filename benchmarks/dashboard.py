"""How long the dashboard's first view takes once the objects are loaded.

python -m benchmarks.dashboard [NODES]
"""

import asyncio
import sys
import time

from dra.cli.dashboard.server import serving
from dra.cli.garbage import collect_seldom
from dra.cli.inquiry import SchedulerOptions
from dra.cli.reading import CommandInput
from dra.scheduler.config import SchedulerConfig
from tests.browser.chromium import new_page
from tests.scheduler.plugins.preemption.scenes import Scene
from tests.support.device_bench import model
from tests.support.team_cluster import H100, TEAMS, cards, quota, running

_REPEATS = 3


class Loaded:
    """A source whose objects have just arrived."""

    title, problem, version = "benchmark", "", 1

    def __init__(self, nodes):
        scene = Scene(*(quota(team, nodes, 8 * nodes) for team in TEAMS))
        for n in range(nodes):
            scene.node(f"n{n}", cards(H100), labels={"rack": f"r{n // 16}"})
            running(scene, TEAMS[n % 3], f"a{n}", f"n{n}", "gpu-0", "gpu-1", "gpu-2", "gpu-3")
            running(scene, TEAMS[n % 2], f"b{n}", f"n{n}", "gpu-4", "gpu-5")
        self.objects = [*map(model, scene.objects)]

    def read(self):
        return CommandInput(self.objects, [], live=True)


async def main(nodes):
    collect_seldom()
    source, options = Loaded(nodes), SchedulerOptions(SchedulerConfig(), (), "")
    async with new_page() as page:
        for _ in range(_REPEATS):
            async with serving(source, options, "127.0.0.1:0") as site:
                began, used = time.monotonic(), time.process_time()
                await page.goto(site.url)
                await page.wait_for_selector(".rack", timeout=120_000)
                took, used = time.monotonic() - began, time.process_time() - used
                began = time.monotonic()
                await page.reload()
                await page.wait_for_selector(".rack")
                print(
                    f"{nodes} nodes: {took:.2f} s, with {used:.2f} s of the server's CPU time; "
                    f"{time.monotonic() - began:.2f} s once the server has drawn the map"
                )
                await page.goto("about:blank")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 5000))
