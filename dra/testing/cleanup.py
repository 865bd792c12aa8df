"""Run as a script: when its input ends, kill its process group and remove a folder.

The pipe closes however the parent dies, SIGKILL included. Unlike PDEATHSIG, that does not depend
on the life of the starting thread, and it leaves someone to remove the folder.
"""

import os
import shutil
import signal
import sys
import time


def guard(folder: str) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.read(0, 1)
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()  # Leave the group, so as to outlive it.
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # A dying program may still add a file.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.access(folder, os.F_OK):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    guard(sys.argv[1])
