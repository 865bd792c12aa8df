"""The sample driver, which is killed when a claim is prepared and the kubelet has not heard."""

import os
import signal

from dra.node.preparer import Preparer
from dra_example.__main__ import app

prepare = Preparer.prepare


async def prepare_and_die(self, ref):
    await prepare(self, ref)
    os.kill(os.getpid(), signal.SIGKILL)


Preparer.prepare = prepare_and_die
app()
