"""Turns a kubeconfig or the pod's service account into what a request needs, and keeps it fresh."""

import asyncio
import logging
import math
import os
import ssl
import time
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from dra.api.errors import InputError
from dra.kube.exec_plugin import ExecCredentialStatus, run_plugin
from dra.kube.kubeconfig import (
    ClusterEntry,
    Kubeconfig,
    UserEntry,
    explaining,
    kubeconfig_files,
    source_of,
)
from dra.kube.proxies import is_loopback, proxy_for
from dra.kube.tls import TlsSettings

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 60.0
# The first run of a plugin may wait for a person to log in. Later ones hold up every request.
_LOGIN_TIMEOUT = 900.0
_RENEWAL_TIMEOUT = 60.0
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class ApiAccess:
    """How to reach the API server, and as whom."""

    server: str
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: URL | None


@dataclass(frozen=True)
class _Login:
    """What an exec plugin gave for this user and cluster."""

    entries: tuple[UserEntry, ClusterEntry]
    status: ExecCredentialStatus
    good_until: float


class Credentials:
    """Everything is loaded anew on a refresh, so token files and certificates rotate too."""

    def __init__(self, kubeconfig: str | Path | None, context: str | None) -> None:
        self._files = kubeconfig_files(kubeconfig, context)
        self._context = context
        self._access: ApiAccess | None = None
        self._login: _Login | None = None
        self._due = 0.0
        self._lock = asyncio.Lock()
        self._tls: tuple[TlsSettings, ssl.SSLContext] | None = None
        self.source = source_of(self._files)

    async def current(self) -> ApiAccess:
        """Raises InputError the first time; later, failing to refresh keeps what worked."""
        if self._access and time.time() < self._due:
            return self._access
        async with self._lock:
            if not self._access or time.time() >= self._due:
                try:
                    with explaining(self._files):
                        self._access = await self._load()
                    expiry = self._login.good_until if self._login else math.inf
                    self._due = min(time.time() + _REFRESH_SECONDS, expiry)
                except InputError as error:
                    if not self._access:
                        raise
                    log.warning("Cannot refresh credentials: %s", error)
                    self._due = time.time() + 5
            return self._access

    def refused(self, access: ApiAccess) -> None:
        if access is self._access:
            self._due, self._login = 0.0, None

    def namespace(self) -> str:
        """The one that kubectl would use without -n. Raises InputError."""
        if self._files:
            with explaining(self._files):
                return Kubeconfig.read(self._files).context(self._context).namespace or "default"
        own = _SERVICE_ACCOUNT / "namespace"
        return own.read_text().strip() if own.is_file() else "default"

    async def _load(self) -> ApiAccess:
        cluster, user = self._entries() if self._files else _in_cluster_entries()
        user = await self._with_secrets(cluster, user)
        headers = user.impersonation_headers()
        if cluster.disable_compression:
            headers.append(("Accept-Encoding", "identity"))
        if token := user.token.strip():
            headers.append(("Authorization", f"Bearer {token}"))
        elif user.username or user.password:
            pair = b64encode(f"{user.username}:{user.password}".encode()).decode()
            headers.append(("Authorization", f"Basic {pair}"))
        for name, value in headers:
            if not value.isprintable():
                raise ValueError(f"its value for the {name} header has a control character")
        server = URL(cluster.server)
        settings = TlsSettings.read(cluster, user) if server.scheme == "https" else TlsSettings()
        # The same object while the files are the same, or pooled connections would be dropped.
        if self._tls is None or self._tls[0] != settings:
            self._tls = settings, settings.context()
        return ApiAccess(
            server=cluster.server.rstrip("/"),
            headers=tuple(headers),
            tls=self._tls[1],
            server_name=cluster.tls_server_name or None,
            proxy=proxy_for(server, cluster.proxy_url, os.environ),
        )

    def _entries(self) -> tuple[ClusterEntry, UserEntry]:
        kubeconfig = Kubeconfig.read(self._files)
        context = kubeconfig.context(self._context)
        return kubeconfig.cluster(context.cluster), kubeconfig.user(context.user)

    async def _with_secrets(self, cluster: ClusterEntry, user: UserEntry) -> UserEntry:
        """With what its token file holds, or what its plugin gives."""
        server, login, self._login = URL(cluster.server), self._login, None
        if server.scheme == "http" and not is_loopback(server):  # No secret goes out in the clear.
            user = user.replace(token="", username="", password="")
        elif user.token_file:
            user = user.replace(token=_token_from_file(user))
        elif user.exec and not (user.token or user.username or user.has_certificate):
            if not login or login.entries != (user, cluster) or time.time() >= login.good_until:
                timeout = _RENEWAL_TIMEOUT if self._access else _LOGIN_TIMEOUT
                status = await run_plugin(user.exec, cluster, timeout)
                login = _Login((user, cluster), status, _good_until(status))
            self._login, user = login, _logged_in(user, login.status)
        return user


def context_namespaces(kubeconfig: str | Path | None) -> dict[str, str]:
    """Each context's namespace, by its name and in file order. Raises InputError."""
    files = kubeconfig_files(kubeconfig, None)
    with explaining(files):
        read = Kubeconfig.read(files)
        return {name: read.context(name).namespace or "default" for name in read.context_names()}


def _in_cluster_entries() -> tuple[ClusterEntry, UserEntry]:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    if not port.isdecimal():
        raise ValueError("KUBERNETES_SERVICE_PORT is not a port number")
    server = str(URL.build(scheme="https", host=host, port=int(port)))
    cluster = ClusterEntry(server=server, certificate_authority=str(_SERVICE_ACCOUNT / "ca.crt"))
    return cluster, UserEntry().replace(token_file=str(_SERVICE_ACCOUNT / "token"))


def _token_from_file(user: UserEntry) -> str:
    """`token` stands in while the file cannot be read, or is empty."""
    try:
        if token := Path(user.token_file).read_text().strip() or user.token:
            return token
    except OSError as error:
        if user.token:
            return user.token
        raise ValueError(f"cannot read tokenFile {user.token_file}: {error.strerror}") from error
    raise ValueError(f"tokenFile {user.token_file} is empty")


def _logged_in(user: UserEntry, status: ExecCredentialStatus) -> UserEntry:
    return user.replace(
        token=status.token or "",
        client_certificate_data=b64encode((status.client_certificate_data or "").encode()).decode(),
        client_key_data=b64encode((status.client_key_data or "").encode()).decode(),
    )


def _good_until(status: ExecCredentialStatus) -> float:
    if not status.expiration_timestamp:
        return math.inf
    return max(status.expiration_timestamp.timestamp() - 10, time.time() + 1)
