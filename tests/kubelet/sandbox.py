"""Runs a command as the root of private namespaces, who is nobody on the host.

A kubelet sets sysctls and makes cgroups. `unshare --map-root-user` would let it, because it maps
the real root. So we map a range of ids that own nothing, which only the real root may do.

    python -m tests.kubelet.sandbox FOLDER... -- COMMAND...

The folders are readable inside, wherever they are. Every process ends with the command.
"""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from dra.api.errors import InputError

FIRST_ID, IDS = 200_000, 65_536
NODE_ADDRESS = "10.99.0.1"  # A kubelet refuses loopback. Nothing outside can reach this either.

# Where the kubelet and containerd write, and where anyone may.
_SCRATCH = ("/var/lib", "/var/log", "/run", "/tmp", "/var/tmp", "/dev")
# The only ones of the host's devices that exist inside.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")

# The shell stays as process 1, to reap what containerd's shims leave behind.
_INIT = f"""
set -e
mount --make-rshared /
mkdir /dev/shm
ln -s /proc/self/fd /dev/fd
ip link set lo up
ip link add node0 type veth peer name node1
ip address add {NODE_ADDRESS}/24 dev node0
ip link set node0 up
ip link set node1 up
"$@"
exit
"""


def check_machine() -> None:
    """Say why, if this machine cannot make a sandbox."""
    if sys.platform != "linux":
        raise InputError("A kubelet needs Linux.")
    if os.geteuid():
        raise InputError("Only root may map the range of user ids that containers need. Use sudo.")
    if missing := [name for name in ("unshare", "nsenter", "mount") if not shutil.which(name)]:
        raise InputError(f"There is no {missing[0]} command. Install util-linux.")
    if not shutil.which("ip"):
        raise InputError("There is no ip command. Install iproute2.")
    probe = ["unshare", "--user", "--mount", "--net", "--pid", "--fork", "--mount-proc", "true"]
    if refusal := subprocess.run(probe, capture_output=True, text=True).stderr.strip():
        raise InputError(f"This machine allows no user namespaces ({refusal}). Use a VM that does.")


def command_line(readable: Sequence[Path], command: Sequence[str]) -> list[str]:
    private_mounts = ["unshare", "--mount", "--propagation=private"]
    return [*private_mounts, sys.executable, "-m", __name__, *map(str, readable), "--", *command]


def check_inside() -> None:
    """Refuse to go on where a kubelet could change the host."""
    mapping = Path("/proc/self/uid_map").read_text().split()
    if mapping != ["0", str(FIRST_ID), str(IDS)] or any(
        os.access(path, os.W_OK) for path in ("/proc/sys/vm/overcommit_memory", "/etc")
    ):
        raise InputError("A kubelet could change this host from here. Run `make test-node`.")


def _cover(readable: Sequence[Path]) -> None:
    """Put empty folders over the scratch places and over closed ones, like /root."""
    outermost = {folder for folder in readable if not set(folder.parents).intersection(readable)}
    handles = {folder: os.open(folder, os.O_PATH) for folder in outermost}
    devices = {path: path.stat().st_rdev for path in map(Path("/dev").joinpath, _DEVICES)}
    closed = {p for f in outermost for p in f.parents if not p.stat().st_mode & stat.S_IXOTH}
    for folder in sorted(closed | {Path(name).resolve() for name in _SCRATCH}):
        folder.mkdir(parents=True, exist_ok=True)
        _mount("--types=tmpfs", f"--options=mode=755,uid={FIRST_ID},gid={FIRST_ID}", "none", folder)
    for path, number in devices.items():
        os.mknod(path, stat.S_IFCHR, number)
        path.chmod(0o666)
    for folder, handle in sorted(handles.items()):
        folder.mkdir(parents=True, exist_ok=True)
        source = f"/proc/{os.getpid()}/fd/{handle}"
        if Path(source).stat().st_mode & stat.S_IXOTH:
            _mount("--no-canonicalize", "--bind", "--read-only", source, folder)
        else:  # Only its owner may read it, so the sandbox gets a copy in memory.
            _mount("--types=tmpfs", "none", folder)
            subprocess.run(["cp", "--archive", f"{source}/.", folder], check=True)
            subprocess.run(["chmod", "--recursive", "a+rX", folder], check=True)


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def _enter(readable: Sequence[Path], command: Sequence[str]) -> None:
    if Path("/proc/self/ns/mnt").readlink() == Path(f"/proc/{os.getppid()}/ns/mnt").readlink():
        sys.exit("This would change the caller's mounts. Run `make test-node`.")
    os.umask(0o022)
    _cover(readable)
    # Another process makes the user namespace, since its map must be written from outside.
    holding = ["unshare", "--user", "sh", "-c", "echo; read line"]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text(f"0 {FIRST_ID} {IDS}")
        namespace = os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY)
    os.set_inheritable(namespace, True)
    os.chdir(Path.cwd())  # By name, to pass through the read-only mount.
    private = ["--net", "--mount", "--pid", "--ipc", "--uts", "--mount-proc", "--kill-child"]
    inside = ["unshare", *private, "sh", "-c", _INIT, "init", *command]
    os.execvp("nsenter", ["nsenter", f"--user=/proc/self/fd/{namespace}", *inside])


if __name__ == "__main__":
    split = sys.argv.index("--")
    _enter([Path(name).resolve() for name in sys.argv[1:split]], sys.argv[split + 1 :])
