"""containerd, runc and an image to run, without installing anything on the machine."""

import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dra.api.errors import InputError

IMAGE = "localhost/busybox:1"
FOLDER_VARIABLE = "DRA_CONTAINER_BINARIES"

_PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox")
# Debian 12's containerd 1.6 ignores CDI without a word. That of Debian 13 runs on both.
SUITE = "trixie"
_PACKAGES = (f"containerd/{SUITE}", "runc/{own}", "busybox-static/{own}")
_REMEDY = (
    f"Set {FOLDER_VARIABLE} to a folder that holds containerd 1.7 with its shim and ctr, runc "
    "and a static busybox."
)


def container_binaries(cache: Path) -> Path:
    """The folder of the programs, unpacked from Debian's packages on first use."""
    named = os.environ.get(FOLDER_VARIABLE)
    folder = Path(named).absolute() if named else cache / "containerd" / "bin"
    if not named and not folder.exists():
        _unpack(folder)
    if missing := [name for name in _PROGRAMS if not os.access(folder / name, os.X_OK)]:
        raise InputError(f"{folder} lacks {', '.join(missing)}. {_REMEDY}")
    return folder


def _unpack(folder: Path) -> None:
    with debian_tree(folder.with_name("work"), _PACKAGES, _REMEDY) as tree:
        programs = tree.with_name("bin")
        programs.mkdir()
        for path in tree.glob("**/*bin/*"):
            if path.name in _PROGRAMS and not path.is_symlink():
                path.rename(programs / path.name)
        programs.rename(folder)


@contextmanager
def debian_tree(work: Path, packages: Sequence[str], remedy: str) -> Iterator[Path]:
    """The files of these packages, each given as NAME/SUITE, in a folder under `work`."""
    shutil.rmtree(work, ignore_errors=True)
    try:
        _extract(work, packages)
    except InputError as error:
        raise InputError(f"{error} {remedy}") from error
    yield work / "tree"
    shutil.rmtree(work)


def _extract(work: Path, packages: Sequence[str]) -> None:
    release = platform.freedesktop_os_release()
    names = ", ".join(package.partition("/")[0] for package in packages)
    if release["ID"] != "debian":
        raise InputError(f"{names} are fetched with apt, and this is not Debian.")
    own = release.get("VERSION_CODENAME", SUITE)
    print(f"Unpacking {names} into {work.parent} (first use only)", flush=True)
    for name in ("lists/partial", "cache"):
        (work / name).mkdir(parents=True)
    source = f"deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {_mirror(own)}"
    (work / "sources.list").write_text("".join(f"{source} {s} main\n" for s in {own, SUITE}))
    settings = {
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": work / "lists",
        "Dir::Cache": work / "cache",
        "Acquire::Languages": "none",
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
    _run(*apt, "update", "--error-on=any")
    _run(*apt, "download", *(package.format(own=own) for package in packages), cwd=work)
    for package in work.glob("*.deb"):
        _run("dpkg-deb", "--extract", str(package), str(work / "tree"))


def _mirror(release: str) -> str:
    """The mirror that this machine's apt already uses."""
    query = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"]
    if mirrors := _run(*query, f"Release: {release}", "Component: main").split():
        return mirrors[0]
    raise InputError(f"apt has no source for Debian {release}.")


def _run(*command: str, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"{command[0]} failed: {done.stderr.strip()[-600:]}")
    return done.stdout


def load_image(archive: bytes) -> None:
    load = ["ctr", "--connect-timeout=2m", "-n=k8s.io", "images", "import"]
    subprocess.run([*load, "--snapshotter=native", "-"], input=archive, check=True)


def image_archive(busybox: Path) -> bytes:
    """An image of busybox alone. It sleeps by default, so it serves as the pod sandbox too."""
    layer = _tar({"bin/busybox": busybox.read_bytes()})
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Cmd": ["/bin/busybox", "sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    return _tar(
        {
            "layer.tar": layer,
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
    )


def _tar(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
