"""Reading and writing one Lease. Each write holds only if the Lease is still as it was read."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from dra.kube.client import Client, resource_path
from dra.kube.errors import ApiError, NotFound

_API_VERSION = "coordination.k8s.io/v1"
# Every cluster has it, and only administrators may write there.
LEASE_NAMESPACE = "kube-system"


@dataclass(frozen=True)
class LeaseRecord:
    """A Lease as the server had it. Its spec's times are for people, and never trusted."""

    body: dict[str, Any]

    @property
    def spec(self) -> dict[str, Any]:
        return self.body.get("spec") or {}

    @property
    def holder(self) -> str:
        return str(self.spec.get("holderIdentity") or "")

    @property
    def duration(self) -> int:
        return int(self.spec.get("leaseDurationSeconds") or 0)


class LeaseClient:
    """Each request is sent once, ahead of the client's others, and may take `timeout` seconds."""

    def __init__(self, client: Client, namespace: str, name: str, timeout: float) -> None:
        self.namespace, self.name = namespace, name
        self.key = f"{namespace}/{name}"
        self._client = client
        self._timeout = timeout
        self._metadata = {"namespace": namespace, "name": name}
        self._collection = resource_path(_API_VERSION, "leases", namespace)
        self._path = resource_path(_API_VERSION, "leases", namespace, name)

    async def read(self) -> LeaseRecord | None:
        try:
            return await self._send("GET", self._path)
        except NotFound:
            return None

    async def namespaces_with_older(self) -> list[str]:
        """Where a Lease of this name is at least as old as this one. Any is, if this is absent."""
        query = urlencode({"fieldSelector": f"metadata.name={self.name}"})
        found = await self._send("GET", f"{resource_path(_API_VERSION, 'leases')}?{query}")
        # The API server sets these times, and they sort as text.
        created = {
            each["metadata"]["namespace"]: each["metadata"]["creationTimestamp"]
            for each in found.body.get("items") or ()
        }
        return [each for each, time in created.items() if time <= created.get(self.namespace, time)]

    async def hold(self, known: LeaseRecord | None, holder: str, duration: int) -> LeaseRecord:
        """Take or renew it."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": duration, "renewTime": now}
        if known is None or known.holder != holder:
            transitions = known.spec.get("leaseTransitions", 0) + 1 if known else 0
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        if known:
            return await self._update(known, spec)
        body = {"apiVersion": _API_VERSION, "kind": "Lease", "metadata": self._metadata}
        return await self._send("POST", self._collection, {**body, "spec": spec})

    async def release(self, known: LeaseRecord) -> LeaseRecord:
        return await self._update(known, {"holderIdentity": ""})

    async def _update(self, known: LeaseRecord, spec: dict[str, Any]) -> LeaseRecord:
        return await self._send("PUT", self._path, {**known.body, "spec": known.spec | spec})

    async def _send(self, method: str, path: str, body: object = None) -> LeaseRecord:
        answer = await self._client.urgent_request(method, path, body, self._timeout)
        try:
            return LeaseRecord(dict(json.loads(answer)))
        except (ValueError, TypeError) as error:
            raise ApiError(0, f"the answer to {method} {path} is not a Lease") from error
