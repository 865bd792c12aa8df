"""A real Kubernetes control plane on loopback: no kubelet, no containers, no root."""

import base64
import json
import secrets
import ssl
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, Self

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dra.api.errors import InputError
from dra.testing import features
from dra.testing.binaries import NEWEST, kubernetes_binaries, minor, program
from dra.testing.manifests import backdated, manifests_folder
from dra.testing.processes import Processes, free_ports

_ETCD = "etcd"
_API_SERVER = "kube-apiserver"
_CONTROLLER_MANAGER = "kube-controller-manager"
_SCHEDULER = "kube-scheduler"

_ADMIN = "admin"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_CONTROLLERS = (
    "resourceclaim-controller",
    "garbage-collector-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "ephemeral-volume-controller",
    "disruption-controller",
)


class ControlPlane:
    """etcd, kube-apiserver and kube-controller-manager, for the length of a `with` block.

    Methods block until the change has taken effect; from async code, use `asyncio.to_thread`.
    """

    def __init__(
        self,
        version: str = NEWEST,
        *,
        kube_scheduler: bool = False,
        crds: bool = True,
        dra: bool = True,
        binaries: str | Path | None = None,
        feature_gates: Mapping[str, bool] | None = None,
        api_server_flags: Sequence[str] = (),
    ) -> None:
        self.version = version
        self.minor = minor(version)
        self._with_scheduler = kube_scheduler
        self._with_crds = crds
        self._with_dra = dra
        self._named_folder = binaries
        self._gates = dict(feature_gates or {})
        self._api_server_flags = api_server_flags
        self._tokens = {
            user: secrets.token_hex(16)
            for user in (_ADMIN, f"system:{_CONTROLLER_MANAGER}", f"system:{_SCHEDULER}")
        }

    def __enter__(self) -> Self:
        self._binaries = kubernetes_binaries(self.version, self._named_folder)
        self.kubectl = program(self._binaries, "kubectl")
        self._processes = Processes()
        try:
            self._start()
        except BaseException:
            self._processes.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    @property
    def running(self) -> bool:
        """Whether etcd, the API server and the controller manager are all alive."""
        return all(name in self._processes for name in (_ETCD, _API_SERVER, _CONTROLLER_MANAGER))

    @property
    def kube_scheduler_running(self) -> bool:
        return _SCHEDULER in self._processes

    def log(self, program: str) -> str:
        """What a program, such as "kube-apiserver", has written since it last started."""
        return self._processes.log(program)

    def pid(self, program: str) -> int:
        return self._processes.pid(program)

    def start_kube_scheduler(self, *flags: str) -> None:
        self._start_component(_SCHEDULER, flags)
        pods = "/api/v1/namespaces/kube-system/pods"
        spec = {"containers": [{"name": "c", "image": "none"}], "nodeSelector": {"no": "node"}}
        probe = self._call("POST", pods, {"metadata": {"generateName": "probe-"}, "spec": spec})
        path = f"{pods}/{probe['metadata']['name']}"
        try:
            self._processes.wait_until(
                _SCHEDULER, lambda: self._call("GET", path)["status"].get("conditions")
            )
        except BaseException:
            self.stop_kube_scheduler()
            raise
        finally:
            self._status("DELETE", path)

    def stop_kube_scheduler(self) -> None:
        self._processes.stop(_SCHEDULER)

    def stop_api_server(self) -> None:
        """Kill the API server. etcd keeps the objects."""
        # Left running, the controller manager would back off for up to a minute afterwards.
        self._processes.stop(_CONTROLLER_MANAGER)
        self._processes.stop(_API_SERVER)

    def start_api_server(self) -> None:
        """Bring the API server back, on the same port."""
        self._start_api_server()
        self._start_controller_manager()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def compact(self) -> None:
        """Drop etcd's history. The API server's watch cache has its own, until it restarts."""
        revision = self._etcd("range", {"key": "AA=="})["header"]["revision"]
        self._etcd("compaction", {"revision": revision, "physical": True})

    def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        """A kubeconfig with a fresh token of an existing service account, subject to RBAC."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        answer = self._call("POST", path, {"spec": {"expirationSeconds": 86400}})
        return self._write_kubeconfig(f"{namespace}.{name}", answer["status"]["token"])

    def _start(self) -> None:
        self._folder = self._processes.folder
        self._certificate = self._folder / "apiserver.crt"
        self._port, self._etcd_port, peer_port = free_ports(3)
        self.server = f"https://127.0.0.1:{self._port}"
        self._start_etcd(peer_port)
        self._write_credentials()
        api_server = program(self._binaries, _API_SERVER)
        self._gates = features.feature_gates(
            api_server, self.minor, dra=self._with_dra, chosen=self._gates
        )
        self._start_api_server()
        self.kubeconfig = self._write_kubeconfig(_ADMIN, self._tokens[_ADMIN])
        if self._with_crds:  # First, or the garbage collector would find them 30 s late.
            self._install_crds()
        self._start_controller_manager()
        if self._with_scheduler:
            self.start_kube_scheduler()

    def _start_etcd(self, peer_port: int) -> None:
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, peer_port))
        flags = [
            "--data-dir=etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
            # A lone member still waits for an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=200",
        ]
        self._processes.start(program(self._binaries, _ETCD), flags)

    def _write_credentials(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self._folder / "accounts.key").write_bytes(key)
        users = [f"{token},{user},{user},system:masters\n" for user, token in self._tokens.items()]
        (self._folder / "tokens.csv").write_text("".join(users))

    def _start_api_server(self) -> None:
        served = (f"{api}={self._with_dra}".lower() for api in features.resource_apis(self.minor))
        flags = [
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/16",
            f"--cert-dir={self._folder}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://127.0.0.1",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            f"--disable-admission-plugins={','.join(self._disabled_admission_plugins())}",
            f"--runtime-config={','.join(served)}",
            self._gates_flag(),
            *self._api_server_flags,
        ]
        self._processes.start(program(self._binaries, _API_SERVER), flags)
        for path in ("/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"):
            self._wait_for_status(_API_SERVER, path, 200)

    def _disabled_admission_plugins(self) -> list[str]:
        """Nothing here makes default service accounts or lifts a new node's not-ready taint."""
        enabled = [
            name
            for flag in self._api_server_flags
            if flag.startswith("--enable-admission-plugins=")
            for name in flag.partition("=")[2].split(",")
        ]
        return [name for name in ("ServiceAccount", "TaintNodesByCondition") if name not in enabled]

    def _install_crds(self) -> None:
        for file in sorted((manifests_folder() / "chart" / "crds").glob("*.yaml")):
            crd = yaml.safe_load(file.read_text())
            plural = crd["spec"]["names"]["plural"]
            if self.minor < features.FIRST_WITH_CRDS and plural != "devicequotas":
                continue  # Negotiation is built in.
            self._call("POST", _CRDS, crd)
            self._wait_for_status(_API_SERVER, f"/apis/{features.CRD_API}/{plural}", 200)
            path = f"{_CRDS}/{crd['metadata']['name']}"
            self._call("PATCH", f"{path}/status", backdated(self._call("GET", path)))

    def _start_controller_manager(self) -> None:
        # A volume claim that arrives together with its volume is bound only by the next sync.
        flags = [f"--controllers={','.join(_CONTROLLERS)}", "--pvclaimbinder-sync-period=1s"]
        self._start_component(_CONTROLLER_MANAGER, flags)
        # It is at work once it has collected an orphan.
        maps = "/api/v1/namespaces/kube-system/configmaps"
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}
        metadata = {"generateName": "probe-", "ownerReferences": [owner]}
        name = self._call("POST", maps, {"metadata": metadata})["metadata"]["name"]
        self._wait_for_status(_CONTROLLER_MANAGER, f"{maps}/{name}", 404)

    def _start_component(self, name: str, flags: Sequence[str]) -> None:
        common = [
            f"--kubeconfig={self._write_kubeconfig(name, self._tokens[f'system:{name}'])}",
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
            "--kube-api-qps=5000",
            "--kube-api-burst=5000",
            self._gates_flag(),
        ]
        self._processes.start(program(self._binaries, name), [*common, *flags])

    def _gates_flag(self) -> str:
        gates = (f"{gate}={str(on).lower()}" for gate, on in self._gates.items())
        return f"--feature-gates={','.join(gates)}"

    def _write_kubeconfig(self, user: str, token: str) -> Path:
        name = f"dra-{self.version}"
        authority = base64.b64encode(self._certificate.read_bytes()).decode()
        cluster = {"server": self.server, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
            "current-context": name,
        }
        path = self._folder / f"{user}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def _wait_for_status(self, name: str, path: str, status: int) -> None:
        self._processes.wait_until(name, lambda: self._status("GET", path) == status)

    def _status(self, method: str, path: str) -> int | None:
        try:
            return self._send(method, path, None)[0]
        except (OSError, HTTPException):
            return None

    def _call(self, method: str, path: str, body: object = None) -> Any:
        status, answer = self._send(method, path, body)
        if status >= 300:
            raise InputError(f"{method} {path} failed: {answer.decode(errors='replace')[:500]}")
        return json.loads(answer)

    def _send(self, method: str, path: str, body: object) -> tuple[int, bytes]:
        trust = ssl.create_default_context(cafile=self._certificate)
        connection = HTTPSConnection("127.0.0.1", self._port, timeout=30, context=trust)
        headers = {"Authorization": f"Bearer {self._tokens[_ADMIN]}"}
        return _exchange(connection, method, path, body, headers)

    def _etcd(self, call: str, body: object) -> Any:
        connection = HTTPConnection("127.0.0.1", self._etcd_port, timeout=30)
        status, answer = _exchange(connection, "POST", f"/v3/kv/{call}", body, {})
        if status != 200 and b"has been compacted" not in answer:
            raise InputError(f"etcd refused {call}: {answer.decode(errors='replace')[:500]}")
        return json.loads(answer)


def _exchange(
    connection: HTTPConnection, method: str, path: str, body: object, headers: dict[str, str]
) -> tuple[int, bytes]:
    try:
        data = None if body is None else json.dumps(body)
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection.request(method, path, data, {"Content-Type": content_type, **headers})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()
