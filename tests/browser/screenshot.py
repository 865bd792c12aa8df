"""Takes the manual's pictures of the dashboard: python -m tests.browser.screenshot"""

import asyncio
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.browser.chromium import new_page
from tests.support.commands import write
from tests.support.dashboard import dashboard
from tests.support.team_cluster import team_cluster

IMAGES = Path(__file__).parents[2] / "docs/images"
PICTURES = {
    "dashboard": ("devices", ".rack", 680),
    "dashboard-waiting": ("waiting?pod=research/finetune-0", ".moves", 720),
}


async def main():
    path = write(Path(), *team_cluster().objects, name="cluster.json")
    async with dashboard("-f", path) as url, new_page() as page:
        for name, (view, awaited, height) in PICTURES.items():
            await page.set_viewport_size({"width": 1280, "height": height})
            await page.goto(f"{url}#/{view}")
            await page.wait_for_selector(awaited)
            await page.screenshot(path=IMAGES / f"{name}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        asyncio.run(main())
