"""The machine's own Chromium, headless. $CHROMIUM names it, if it is not on the path."""

import os
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@asynccontextmanager
async def new_page(**options):
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Install Chromium, or set CHROMIUM to its path."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield await browser.new_page(**options)
        finally:
            await browser.close()
