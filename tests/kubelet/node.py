"""One real node inside the sandbox: containerd, a kubelet and the sample driver's process."""

import base64
import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from shutil import which

import pytest
import yaml

from dra.testing.binaries import minor
from dra_example.fabric import RACK
from dra_example.simulated import Simulated
from tests.kubelet import runtime
from tests.kubelet.sandbox import NODE_ADDRESS

NAME = "n1"
HARDWARE = Simulated(2)
PLUGINS = Path("/var/lib/kubelet/plugins")
CDI = Path("/var/run/cdi")

_CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
enable_cdi = true
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni.conf_dir = "{folder}/cni"
cni.bin_dir = "{cni}"
"""

_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    # The rest turns off what needs the host's privileges, or depends on its state.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
}

_BRIDGE = {
    "type": "bridge",
    "isDefaultGateway": True,
    "ipam": {"type": "host-local", "subnet": "10.98.0.0/24"},
}
# The first of the control plane's range for Services.
_API_SERVICE_ADDRESS = "10.0.0.1"
_CONTROLLERS = (
    *("deployment", "replicaset", "daemonset", "serviceaccount", "resourcequota"),
    "root-ca-certificate-publisher",
)


def health_gate(version):
    """The kubelet needs it to ask for devices' health, and the API server to store that."""
    return {"ResourceHealthStatus": True} if minor(version) >= 34 else {}


class Node:
    """Each program runs under a name, and logs to a file of that name."""

    def __init__(self, plane, folder):
        self.plane = plane
        self.folder = folder
        self.faults = folder / "faults"
        self.faults.mkdir()
        self._processes = {}

    def boot(self, cni=None):
        """Without a folder of `cni` plugins, pods must use the host's network."""
        # A node is Ready only once some network is configured.
        plugin = _BRIDGE if cni else {"type": "loopback"}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [plugin]}
        self._write("cni/pods.conflist", json.dumps(network))
        config = _CONTAINERD.format(folder=self.folder, image=runtime.IMAGE, cni=cni or self.folder)
        self.start("containerd", "containerd", "--config", self._write("containerd.toml", config))
        runtime.load_image(runtime.image_archive(Path(which("busybox"))))
        _add_device_files()
        self.start_kubelet()

    def start_kubelet(self):
        gates = {"KubeletInUserNamespace": True, "DynamicResourceAllocation": True}
        gates |= {"DRAExtendedResource": True} if minor(self.plane.version) >= 34 else {}
        config = _KUBELET | {"featureGates": gates | health_gate(self.plane.version)}
        self.start(
            "kubelet",
            self.plane.kubectl.with_name("kubelet"),
            f"--config={self._write('kubelet.json', json.dumps(config))}",
            f"--kubeconfig={self.plane.kubeconfig}",
            f"--hostname-override={NAME}",
            f"--node-ip={NODE_ADDRESS}",
            f"--node-labels={RACK}=r1",
        )

    def start_cluster_services(self):
        """What a chart's pods need beyond the test control plane."""
        [cluster] = yaml.safe_load(self.plane.kubeconfig.read_text())["clusters"]
        authority = base64.b64decode(cluster["cluster"]["certificate-authority-data"]).decode()
        self.start(
            "controller-manager",
            self.plane.kubectl.with_name("kube-controller-manager"),
            f"--kubeconfig={self.plane.kubeconfig}",
            f"--root-ca-file={self._write('ca.crt', authority)}",
            f"--controllers={','.join(f'{name}-controller' for name in _CONTROLLERS)}",
            *("--leader-elect=false", "--secure-port=0"),
        )
        port = self.plane.server.rpartition(":")[2]
        forward = ("-m", "tests.kubelet.api_service", _API_SERVICE_ADDRESS, port)
        self.start("api-service", sys.executable, *forward)

    def start_driver(self, module="dra_example"):
        """With no more rights than its manifest gives it."""
        kubeconfig = self.plane.service_account_kubeconfig("dra-example", "dra-example")
        options = [f"--simulate={HARDWARE.count}", f"--faults={self.faults}", "--interval=0.5"]
        self.start(
            "driver",
            sys.executable,
            "-m",
            module,
            f"--node={NAME}",
            f"--kubeconfig={kubeconfig}",
            *options,
        )

    def start_dra(self, command, *arguments):
        dra = Path(sys.executable).with_name("dra")
        options = (f"--kubeconfig={self.plane.kubeconfig}", "--no-leader-elect")
        self.start(command, dra, command, *options, *arguments)

    def start(self, name, *command):
        self.kill(name)
        with (self.folder / f"{name}.log").open("wb") as log:
            self._processes[name] = subprocess.Popen(command, stdout=log, stderr=log)

    def exit_status(self, name):
        return self._processes[name].poll()

    def check(self):
        """Raise if a program has ended by itself, so that no test waits for it in vain."""
        for name, process in self._processes.items():
            if process.poll() not in (None, -signal.SIGKILL):
                pytest.fail(f"The {name} exited with status {process.returncode}.")

    def kill(self, name):
        if process := self._processes.pop(name, None):
            process.kill()
            process.wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def logs(self):
        """Of the programs, and of the containers that are there."""
        logs = {path.stem: self.log(path.stem) for path in sorted(self.folder.glob("*.log"))}
        for path in sorted(Path("/var/log/pods").glob("*/*/*.log")):
            with suppress(FileNotFoundError):
                logs["/".join(path.parts[-3:])] = path.read_text(errors="replace")
        return logs

    def output(self, pod, container):
        """The lines that a container has printed."""
        logs = Path("/var/log/pods").glob(f"*_{pod['metadata']['uid']}/{container}/0.log")
        return [line.split(" ", 3)[3] for log in logs for line in log.read_text().splitlines()]

    def registrations(self):
        """How often a kubelet has accepted either driver of the present process."""
        return self.log("driver").count("registered with the kubelet")

    def leftovers(self):
        """The drivers' files about claims: checkpoints, CDI specs and the fabric's data."""
        return sorted([*PLUGINS.glob("*/*/*"), *CDI.glob("*")])

    def shut_down(self):
        for name in list(self._processes):
            self.kill(name)

    def _write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path


RUNNING_NODE = pytest.StashKey[Node]()


def _add_device_files():
    """In a user namespace, runc binds a device from its path in the container, not `hostPath`."""
    for name in (name for device in HARDWARE.devices() for name in device.names):
        for file in HARDWARE.files(name):
            Path(file.path).touch()
            subprocess.run(["mount", "--bind", file.host_path, file.path], check=True)
