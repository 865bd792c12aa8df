"""Reading how dra is installed: the chart's programs, their Leases and rights, and the CRDs."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from dra.api.base import GROUP, Model, Object, parse_time
from dra.api.kinds import Kind
from dra.kube.client import Client, resource_path
from dra.kube.errors import NotFound

_DRIVER_ANNOTATION = f"{GROUP}/driver"
_CHART = {"labelSelector": "app.kubernetes.io/name=dra"}
_REVIEWS = resource_path("authorization.k8s.io/v1", "subjectaccessreviews")


class Right(NamedTuple):
    """One verb on one resource, as RBAC grants it."""

    verb: str
    group: str
    # With its subresource, as in "pods/status".
    resource: str
    # Empty for all.
    namespace: str = ""
    name: str = ""


class _Container(Model):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _PodSpec(Model):
    service_account_name: str = "default"
    containers: tuple[_Container, ...] = ()


class _Template(Model):
    spec: _PodSpec = _PodSpec()


class _DeploymentSpec(Model):
    replicas: int = 1
    template: _Template = _Template()


class ChartDeployment(Object):
    """A Deployment of the chart."""

    spec: _DeploymentSpec = _DeploymentSpec()

    @property
    def command(self) -> str:
        """Such as "scheduler"; empty if it does not run dra."""
        words = self._words()
        return words[1] if len(words) > 1 else ""

    @property
    def account(self) -> str:
        return self.spec.template.spec.service_account_name

    @property
    def driver(self) -> str:
        """Of a controller."""
        return self.metadata.annotations.get(_DRIVER_ANNOTATION, "")

    def option(self, flag: str) -> Iterator[str]:
        words = self._words()
        for before, word in zip(("", *words), words, strict=False):
            if before == flag or word.startswith(f"{flag}="):
                yield word.removeprefix(f"{flag}=")

    def has_flag(self, flag: str) -> bool:
        return flag in self._words()

    def _words(self) -> tuple[str, ...]:
        containers = self.spec.template.spec.containers
        return next((c.command + c.args for c in containers if c.command[:1] == ("dra",)), ())


class _Profile(Model):
    scheduler_name: str = "dra-scheduler"


class _Profiles(Model):
    profiles: tuple[_Profile, ...] = (_Profile(),)


class _LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str | None = None


class ListedLease(Object):
    """A Lease of any program, as `dra doctor` reads it."""

    spec: _LeaseSpec = _LeaseSpec()

    def is_held_at(self, time: float) -> bool:
        renewed = parse_time(self.spec.renew_time) or 0
        return bool(self.spec.holder_identity) and time < renewed + self.spec.lease_duration_seconds


_DEPLOYMENT = Kind("Deployment", "deployments", ChartDeployment, "apps/v1", namespaced=True)
_LEASE = Kind("Lease", "leases", ListedLease, "coordination.k8s.io/v1", namespaced=True)


async def programs(client: Client) -> list[ChartDeployment]:
    """The schedulers and controllers. Like all here, it raises ApiError."""
    found, _ = await client.list(_DEPLOYMENT, params=_CHART)
    return [each for each in found if each.command in ("scheduler", "controller")]


async def scheduler_names(client: Client, scheduler: ChartDeployment) -> set[str]:
    """Those of its profiles, from its ConfigMap. Empty if that is missing or unusable."""
    path = resource_path("v1", "configmaps", scheduler.namespace, scheduler.name)
    try:
        text = json.loads(await client.request("GET", path))["data"]["config.yaml"]
        config = _Profiles.model_validate(yaml.safe_load(text))
    except (NotFound, KeyError, ValueError, yaml.YAMLError):
        return set()
    return {profile.scheduler_name for profile in config.profiles}


async def leases(client: Client) -> list[ListedLease]:
    not_nodes = {"fieldSelector": "metadata.namespace!=kube-node-lease"}
    found, _ = await client.list(_LEASE, params=not_nodes)
    return found


async def definition(client: Client, name: str) -> dict[str, Any] | None:
    path = resource_path("apiextensions.k8s.io/v1", "customresourcedefinitions", "", name)
    try:
        return dict(json.loads(await client.request("GET", path)))
    except NotFound:
        return None


async def may(client: Client, program: ChartDeployment, right: Right) -> bool:
    """Whether the program's service account has the right."""
    resource, _, subresource = right.resource.partition("/")
    accounts = "system:serviceaccounts"
    review = {
        "user": f"system:serviceaccount:{program.namespace}:{program.account}",
        "groups": [accounts, f"{accounts}:{program.namespace}", "system:authenticated"],
        "resourceAttributes": right._asdict() | {"resource": resource, "subresource": subresource},
    }
    answer = json.loads(await client.request("POST", _REVIEWS, {"spec": review}))
    return bool(answer["status"].get("allowed"))
