"""One test's view of a control plane, the same on every Kubernetes version."""

import asyncio
import builtins
import importlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from dra.api.errors import InputError
from dra.kube import ApiError, Client, NotFound, connect
from dra.testing import shapes
from dra.testing.control_plane import ControlPlane
from dra.testing.objects import Objects
from dra.testing.programs import Running, RunningProcess
from dra.testing.shapes import Object, References, name_of, present

_SCHEDULING = "scheduling.k8s.io/v1"

Labels = Mapping[str, str]
Parameters = Mapping[str, Any]


class Cluster(Objects):
    """A fresh namespace, for the length of an `async with` block. Use one at a time on a plane."""

    def __init__(self, control_plane: ControlPlane) -> None:
        super().__init__(control_plane.minor)
        self.control_plane = control_plane
        self.version = control_plane.version
        self.minor = control_plane.minor
        self.kubeconfig = control_plane.kubeconfig
        self._negotiating_drivers: dict[str, str] = {}
        self._publishing_drivers: dict[str, str | None] = {}
        self._priority_classes: dict[int, asyncio.Task[Object]] = {}
        self._running: builtins.list[Running] = []
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            self.client = await exits.enter_async_context(connect(kubeconfig=self.kubeconfig))
            await self._open()
            self._exits = exits.pop_all()
        self._exits.push_async_callback(self._clean_up_if_reachable)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    async def add_node(
        self,
        name: str,
        labels: Labels | None = None,
        cpu: str | int = 64,
        memory: str = "256Gi",
        taints: Sequence[Object] = (),
        *,
        pods: int = 250,
        resources: Mapping[str, str | int] | None = None,
        **spec: Any,
    ) -> Object:
        """A ready node. Nothing runs on it, so its pods stay Pending once bound."""
        capacity = {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}
        ready = {"type": "Ready", "status": "True"}
        return await self._add(
            "Node",
            {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
            spec={"taints": [*taints], **spec},
            status={"capacity": capacity, "allocatable": capacity, "conditions": [ready]},
        )

    async def add_class(
        self,
        name: str,
        driver: str,
        parameters: Parameters | None = None,
        suitable_nodes: Mapping[str, Any] | None = None,
    ) -> Object:
        """A class of negotiated claims. `suitable_nodes` is labels, or a whole node selector."""
        self._negotiating_drivers[name] = driver
        nodes = shapes.node_selector(suitable_nodes)
        if self.minor == 31:
            spec = present(config=shapes.opaque_config(driver, parameters), suitableNodes=nodes)
            return await self._add("DeviceClass", {"name": name}, spec=spec)
        reference = None
        if parameters is not None:
            config_map = await self._put_parameters(f"{name}-class-parameters", parameters)
            reference = {"kind": "ConfigMap", "name": config_map, "namespace": self.namespace}
        fields = present(driverName=driver, parametersRef=reference, suitableNodes=nodes)
        return await self._add("ResourceClass", {"name": name}, **fields)

    async def add_device_class(
        self, name: str, selector: str | None = None, *, driver: str | None = None, **spec: Any
    ) -> Object:
        """A class of published devices: those that match a CEL `selector`, or all of `driver`."""
        self._publishing_drivers[name] = driver
        selector = selector or (driver and f'device.driver == "{driver}"')
        spec = present(selectors=shapes.selectors(selector)) | spec
        return await self._add("DeviceClass", {"name": name}, spec=spec)

    async def add_slice(
        self,
        node: Object | str | None,
        driver: str,
        devices: Sequence[Object | str],
        *,
        name: str | None = None,
        pool: Object | str | None = None,
        **spec: Any,
    ) -> Object:
        """Publish devices, by default as a whole pool named after the node. With no node, they
        are on all nodes, unless `spec` says where."""
        node_name = None if node is None else name_of(node)
        if not isinstance(pool, dict):
            pool = {"name": pool or node_name or "shared"}
        if not spec.keys() & {"nodeSelector", "perDeviceNodeSelection"}:
            spec = ({"nodeName": node_name} if node_name else {"allNodes": True}) | spec
        spec |= {
            "driver": driver,
            "pool": {"generation": 1, "resourceSliceCount": 1} | pool,
            "devices": [shapes.device(self.minor, device) for device in devices],
        }
        metadata = {"name": name or f"slice-{secrets.token_hex(4)}"}
        return await self._add("ResourceSlice", metadata, spec=spec)

    async def add_claim(self, name: str, class_name: str, count: int = 1, **options: Any) -> Object:
        """`options` are `requests`, `parameters`, `immediate`, `selector` and `driver`; any others
        go into `spec.devices`."""
        claim = await self._claim(f"{name}-parameters", class_name, count, **options)
        metadata = {"name": name, **claim["metadata"]}
        return await self._add("ResourceClaim", metadata, spec=claim["spec"])

    async def add_template(
        self, name: str, class_name: str, count: int = 1, **options: Any
    ) -> Object:
        """Takes what `add_claim` takes."""
        claim = await self._claim(f"{name}-template-parameters", class_name, count, **options)
        return await self._add("ResourceClaimTemplate", {"name": name}, spec=claim)

    async def add_pod(
        self,
        name: str,
        claims: References = (),
        templates: References = (),
        *,
        scheduler: str = "dra-scheduler",
        labels: Labels | None = None,
        annotations: Labels | None = None,
        cpu: str | int | None = None,
        memory: str | None = None,
        priority: int | None = None,
        **spec: Any,
    ) -> Object:
        """Other keywords replace fields of the pod's spec, as in `nodeName="n1"`."""
        base = shapes.pod_spec(self.minor, claims, templates, present(cpu=cpu, memory=memory))
        if priority is not None:
            base["priorityClassName"] = await self._priority_class(priority)
        metadata = present(name=name, labels=labels, annotations=annotations)
        spec = base | {"schedulerName": scheduler} | spec

        async def admitted() -> Object | None:
            try:
                return await self._add("Pod", metadata, spec=spec)
            except ApiError as error:  # Admission learns of a new class a moment later.
                if priority is None or "no PriorityClass" not in str(error):
                    raise
                return None

        pod: Object = await admitted() or await self.wait_for(admitted)
        return pod

    async def finish_pod(self, pod: Object | str, phase: str = "Succeeded") -> Object:
        return await self.patch(_target("Pod", pod), {"status": {"phase": phase}}, "status")

    async def delete_pod(self, pod: Object | str) -> None:
        await self.delete(_target("Pod", pod))

    async def events(self, target: Object) -> builtins.list[Object]:
        """The events about an object, oldest first."""
        metadata = target["metadata"]
        found = await self.list(
            "Event",
            namespace=metadata.get("namespace", "default"),
            fields=f"involvedObject.uid={metadata['uid']}",
        )
        return sorted(found, key=lambda event: int(event["metadata"]["resourceVersion"]))

    async def until(
        self,
        target: Object,
        condition: Callable[[Object], Any],
        timeout: float = 60,
        *,
        what: str = "meet a condition",
    ) -> Object:
        """Wait for an object to meet a condition, and return it as it then is."""
        __tracebackhide__ = True

        async def met() -> Object | None:
            current = await self.get(target)
            return current if condition(current) else None

        what = f"{target['kind']} {name_of(target)} to {what}"
        found: Object = await self.wait_for(met, timeout, what=what)
        return found

    async def gone(self, target: Object, timeout: float = 60) -> None:
        what = f"{target['kind']} {name_of(target)} to go"
        await self.wait_for(lambda: self._absent(target), timeout, what=what)

    async def bound(self, pod: Object | str, timeout: float = 60) -> str:
        """Wait for the pod to be bound, and return the node's name."""
        found = await self.until(
            _target("Pod", pod), lambda pod: pod["spec"].get("nodeName"), timeout, what="be bound"
        )
        return str(found["spec"]["nodeName"])

    async def unschedulable(
        self, pod: Object | str, containing: str = "", timeout: float = 60
    ) -> str:
        """Wait for a false PodScheduled condition with this text, and return its message."""

        def refusals(pod: Object) -> builtins.list[str]:
            return [
                condition.get("message", "")
                for condition in pod["status"].get("conditions", ())
                if (condition["type"], condition["status"]) == ("PodScheduled", "False")
                and containing in condition.get("message", "")
            ]

        what = f"be unschedulable with {containing!r}" if containing else "be unschedulable"
        return refusals(await self.until(_target("Pod", pod), refusals, timeout, what=what))[0]

    async def claim_of(
        self, pod: Object | str, entry: str | None = None, timeout: float = 60
    ) -> Object:
        """Wait for the claim generated for a pod from its first template, or from `entry`."""

        async def generated() -> Object:
            current = await self.get(_target("Pod", pod))
            made = current["status"]["resourceClaimStatuses"]
            names = {each["name"]: each["resourceClaimName"] for each in made}
            name = names[entry or shapes.template_entries(current)[0]]
            return await self.get("ResourceClaim", name, namespace=current["metadata"]["namespace"])

        what = f"the claim of Pod {name_of(pod)}"
        claim: Object = await self.wait_for(generated, timeout, what=what)
        return claim

    async def allocated(self, claim: Object | str, timeout: float = 60) -> Object:
        """Wait for the claim to be allocated, and return it."""
        target = _target("ResourceClaim", claim)
        return await self.until(target, _is_allocated, timeout, what="be allocated")

    async def released(self, claim: Object | str, timeout: float = 60) -> None:
        """Wait for the claim to be gone, or to have neither an allocation nor a finalizer."""

        async def free() -> bool:
            try:
                current = await self.get(_target("ResourceClaim", claim))
            except NotFound:
                return True
            return not (_is_allocated(current) or current["metadata"].get("finalizers"))

        await self.wait_for(free, timeout, what=f"ResourceClaim {name_of(claim)} to be released")

    async def run_scheduler(
        self, config: Any = None, *, kubeconfig: Path | None = None, **options: Any
    ) -> Running:
        """It needs no fence, unless it is given `sole_scheduler=False`."""
        options.setdefault("sole_scheduler", True)
        scheduler = importlib.import_module("dra.scheduler.live.scheduler").Scheduler
        return await self.run(
            "scheduler", lambda client: scheduler(client, config, **options), kubeconfig=kubeconfig
        )

    async def run_controller(
        self, *allocators: Any, kubeconfig: Path | None = None, **options: Any
    ) -> Running:
        controller = importlib.import_module("dra.controller.server").Controller
        return await self.run(
            "controller",
            lambda client: controller(client, [*allocators], **options),
            kubeconfig=kubeconfig,
        )

    async def run_kube_scheduler(self, *flags: str) -> Running:
        """The stock scheduler, for pods made with `scheduler="default-scheduler"`."""
        plane = self.control_plane
        await asyncio.to_thread(plane.start_kube_scheduler, *flags)
        return self._track(
            RunningProcess(
                "kube-scheduler", lambda: plane.kube_scheduler_running, plane.stop_kube_scheduler
            )
        )

    async def run(
        self, name: str, build: Callable[[Client], Any], *, kubeconfig: Path | None = None
    ) -> Running:
        """Run `build(client)`: anything with an async `run()` and an event `ready`."""
        running = self._track(Running(name))
        await running.start(kubeconfig or self.kubeconfig, build)
        return running

    def check(self) -> None:
        """Raise if a program in the background has crashed. Every wait does this."""
        for running in self._running:
            running.check()

    def _track(self, running: Running) -> Running:
        self._running.append(running)
        self._exits.push_async_callback(running.stop)
        return running

    async def _clean_up_if_reachable(self) -> None:
        if self.control_plane.running:
            await self._clean_up()

    async def _claim(
        self,
        config_map: str,
        class_name: str,
        count: int,
        *,
        requests: Mapping[str, int] | Sequence[Object] | None = None,
        parameters: Parameters | None = None,
        immediate: bool = False,
        selector: str | None = None,
        driver: str | None = None,
        **devices: Any,
    ) -> Object:
        if self.minor < 31:
            if requests or selector or devices:
                raise InputError(
                    f"A claim on Kubernetes {self.version} has only a count and parameters. "
                    'Mark the test with @pytest.mark.kubernetes(since="1.31").'
                )
            if count != 1:
                parameters = {**(parameters or {}), "count": count}
            if parameters is None:
                return shapes.classic_claim(class_name, None, immediate)
            await self._put_parameters(config_map, parameters)
            return shapes.classic_claim(class_name, config_map, immediate)
        negotiated = class_name in self._negotiating_drivers
        published = not negotiated and class_name in self._publishing_drivers
        drivers = self._publishing_drivers if published else self._negotiating_drivers
        driver = driver or drivers.get(class_name)
        wanted = requests or {"default": count}
        devices["requests"] = shapes.requests(self.minor, class_name, wanted, selector)
        if parameters is not None:
            if driver is None:
                raise InputError(
                    f"Parameters belong to a driver, and that of class {class_name!r} is "
                    "not known yet. Pass driver=."
                )
            devices["config"] = shapes.opaque_config(driver, parameters)
        controller = driver if self.minor == 31 and not published else None
        return shapes.claim(devices, controller, immediate)

    async def _put_parameters(self, name: str, parameters: Parameters) -> str:
        await self.delete("ConfigMap", name)  # Left by an earlier claim or class of this name.
        await self._add("ConfigMap", {"name": name}, data=shapes.config_map_data(parameters))
        return name

    async def _priority_class(self, value: int) -> str:
        if value not in self._priority_classes:
            metadata = {"name": f"{self.namespace}-priority-{value}"}
            adding = self._add("PriorityClass", metadata, apiVersion=_SCHEDULING, value=value)
            self._priority_classes[value] = asyncio.create_task(adding)
        return name_of(await self._priority_classes[value])

    async def _add(self, kind: str, metadata: Object, **fields: Any) -> Object:
        return await self.create({"kind": kind, "metadata": metadata, **fields})


def _target(kind: str, target: Object | str) -> Object:
    return {"kind": kind, "metadata": {"name": target}} if isinstance(target, str) else target


def _is_allocated(claim: Object) -> bool:
    return claim.get("status", {}).get("allocation") is not None
