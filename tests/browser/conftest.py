import pytest
from playwright.async_api import expect

from tests.browser.chromium import new_page
from tests.support.commands import write
from tests.support.dashboard import dashboard
from tests.support.team_cluster import team_cluster

expect.set_options(timeout=45_000)


@pytest.fixture
async def page():
    """Its scripts must not fail, and it must ask nothing of another host."""
    faults = []
    async with new_page() as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        yield page
    assert not faults


@pytest.fixture
async def url(tmp_path):
    async with dashboard("-f", write(tmp_path, *team_cluster().objects)) as url:
        yield url
