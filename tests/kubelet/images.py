"""Builds the Dockerfile with buildah, without a registry.

The base image is a stand-in for python:slim: conda-forge's Python on Debian's libraries. The
sandbox has no network, so pip takes wheels that were fetched before.
"""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

from dra.api.errors import InputError
from dra.testing.binaries import cache_folder, install
from tests.deploy.chart import ROOT
from tests.kubelet import runtime

_PYTHON = re.search(r"ARG BASE=.*python:([0-9.]+)-slim", (ROOT / "Dockerfile").read_text())[1]
_BASE = "localhost/python:stand-in"
_LIBRARIES = ("libc6", "libgcc-s1", "libstdc++6", "dash")
# Each layer and each container is a whole copy, in memory.
_UNUSED = shutil.ignore_patterns(
    *("include", "share", "conda-meta", "terminfo", "tcl*", "tk*", "idlelib", "libpython*", "*.a")
)


def buildah_folder() -> Path:
    """It has the CNI plugins too, in lib/cni."""
    return install("buildah", ["buildah 1.43.*", "netavark"]).parent


def _python_folder() -> Path:
    abi = f"*_cp{_PYTHON.replace('.', '')}"  # Not the free-threaded build.
    return install(f"python-{_PYTHON}", [f"python {_PYTHON}.* {abi}", "pip"]).parent


def _libraries_folder() -> Path:
    folder = cache_folder() / "base-libraries" / "tree"
    if not folder.exists():
        packages = [f"{name}/{runtime.SUITE}" for name in _LIBRARIES]
        remedy = "The image's base is made of Debian's packages, so use Debian."
        with runtime.debian_tree(folder.with_name("work"), packages, remedy) as tree:
            tree.rename(folder)
    return folder


def _wheels_folder() -> Path:
    return cache_folder() / f"wheels-{_PYTHON}"


def fetch() -> list[Path]:
    """Outside the sandbox. Returns the folders that a build reads."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [
        *project["build-system"]["requires"],
        *project["project"]["dependencies"],
        *project["project"]["optional-dependencies"]["wasm"],
    ]
    pip = [_python_folder() / "bin/python", "-m", "pip", "download", "-qq"]
    if subprocess.call([*pip, "--only-binary=:all:", f"--dest={_wheels_folder()}", *wanted]):
        raise InputError(f"pip cannot fetch the wheels for Python {_PYTHON}. See its message.")
    return [buildah_folder(), _python_folder(), _libraries_folder(), _wheels_folder()]


class ImageBuilder:
    """A buildah whose images and settings are all in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        policy = buildah_folder() / "etc/containers/policy.json"
        self._policy = f"--signature-policy={policy}"

    def build_dra(self, tag: str) -> None:
        self._build_base()
        wheels = f"--volume={_wheels_folder()}:/wheels:ro"
        self._build(ROOT, tag, f"--build-arg=BASE={_BASE}", wheels)

    def build(self, tag: str, files: dict[str, str]) -> None:
        """One of the files is a Dockerfile."""
        context = self._folder / tag.replace("/", "-").replace(":", "-")
        context.mkdir()
        for name, text in files.items():
            (context / name).write_text(text)
        self._build(context, tag)

    def load(self, tag: str) -> None:
        """Give the image to the node's containerd."""
        archive = self._folder / "image.tar"
        self._buildah("push", self._policy, tag, f"docker-archive:{archive}:{tag}")
        runtime.load_image(archive.read_bytes())
        archive.unlink()

    def _build_base(self) -> None:
        root = self._folder / "base/root"
        shutil.copytree(_libraries_folder(), root, symlinks=True, ignore=_UNUSED)
        python, local = _python_folder(), root / "usr/local"
        shutil.copytree(python, local, symlinks=True, ignore=_unused_in(python))
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        dockerfile = "FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/usr/bin\n"
        root.with_name("Dockerfile").write_text(dockerfile)
        self._build(root.parent, _BASE)
        shutil.rmtree(root)

    def _build(self, context: Path, tag: str, *options: str) -> None:
        usual = ("--isolation=chroot", "--pull=never", self._policy, f"--tag={tag}")
        self._buildah("build", *usual, *options, context)

    def _buildah(self, *arguments: str | Path) -> None:
        storage = (f"--root={self._folder}/images", f"--runroot={self._folder}/run")
        buildah = buildah_folder() / "bin/buildah"
        # It asks for netavark even where it makes no network.
        [netavark, *_] = buildah_folder().glob("**/netavark")
        environment = os.environ | {"CONTAINERS_HELPER_BINARY_DIR": str(netavark.parent)}
        command = [buildah, *storage, "--storage-driver=vfs", *arguments]
        subprocess.run(command, env=environment, check=True)


def _unused_in(python: Path):
    def unused(folder, names):
        near_the_top = len(Path(folder).relative_to(python).parts) < 3
        return _UNUSED(folder, names) if near_the_top else ()

    return unused
