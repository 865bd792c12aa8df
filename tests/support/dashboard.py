"""Running `dra dashboard` as a process of its own."""

import asyncio
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

DRA = Path(sys.executable).with_name("dra")


@asynccontextmanager
async def dashboard(*words, listen="127.0.0.1:0"):
    """Yields its address. It must end cleanly, having logged no failure."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        DRA, "dashboard", "--listen", listen, *words, stdout=pipe, stderr=pipe
    )
    try:
        line = (await process.stdout.readline()).decode()
        assert line, await process.stderr.read()
        yield re.search(r"http://\S+", line)[0]
    finally:
        if process.returncode is None:
            process.terminate()
        _, errors = await process.communicate()
    assert (process.returncode, errors.decode()) == (0, "")
