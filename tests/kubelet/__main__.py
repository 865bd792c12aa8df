"""Fetches the programs, then runs pytest in a fresh sandbox for each Kubernetes version."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from dra.api.errors import InputError
from dra.testing.binaries import (
    CACHE_VARIABLE,
    FOLDER_VARIABLE,
    cache_folder,
    kubernetes_binaries,
    program,
)
from tests.deploy.chart import helm_program
from tests.kubelet import images, runtime, sandbox

_PROJECT = Path(__file__).resolve().parents[2]


def run(version: str, install: bool, pytest_arguments: list[str]) -> int:
    sandbox.check_machine()
    kubernetes = kubernetes_binaries(version)
    program(kubernetes, "kubelet")
    containers = runtime.container_binaries(cache_folder())
    # A conda package's programs load libraries from beside their bin folder.
    programs = [kubernetes, *kubernetes.parent.glob("lib"), containers]
    if install:
        programs += [*images.fetch(), helm_program().parents[1]]
    readable = [_PROJECT, Path(sys.prefix), Path(sys.base_prefix), *programs]
    environment = {
        "PATH": f"{containers}:{os.environ['PATH']}:/usr/sbin:/sbin",
        "HOME": "/tmp",
        "PYTHONDONTWRITEBYTECODE": "1",
        FOLDER_VARIABLE: str(kubernetes),
        CACHE_VARIABLE: str(cache_folder()),
    }
    pytest = [sys.executable, "-m", "pytest", "-pno:cacheprovider", f"--kubernetes={version}"]
    tests = f"tests/kubelet/test_{'install' if install else 'pods'}.py"
    command = sandbox.command_line(readable, [*pytest, tests, *pytest_arguments])
    return subprocess.call(command, cwd=_PROJECT, env=environment, stdin=subprocess.DEVNULL)


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m tests.kubelet", epilog="Other options go to pytest."
    )
    parser.add_argument("--kubernetes", default="1.34,1.30", help="default: %(default)s")
    parser.add_argument("--install", action="store_true", help="build the image, install the chart")
    options, rest = parser.parse_known_args()
    try:
        statuses = [
            run(version, options.install, rest) for version in options.kubernetes.split(",")
        ]
    except InputError as error:
        print(f"Cannot run a real kubelet here: {error}", file=sys.stderr)
        return 2
    return int(any(statuses))


sys.exit(main())
