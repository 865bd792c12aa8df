"""A real API server takes the generated objects, and the allocations made from them."""

import pytest

from dra.devices.explain.reasons import Reason
from tests.support.device_bench import Bench
from tests.support.random_devices import FEATURES_1_34, Generator


@pytest.mark.kubernetes("1.34")
async def test_generated_objects_and_their_allocations_are_accepted(cluster):
    namespace = await cluster.get("Namespace", cluster.namespace)
    label = {"resource.kubernetes.io/admin-access": "true"}
    await cluster.patch(namespace, {"metadata": {"labels": label}})
    fields = set()
    for seed in range(12):
        generator = Generator(seed, FEATURES_1_34, namespace=cluster.namespace)
        world = generator.world()
        objects = [*world.slices, *world.classes, *world.rules]
        made = [await cluster.create(raw) for raw in objects]
        # The server's own copies, with its defaults filled in.
        world.slices = made[: len(world.slices)]
        bench = Bench(world)
        for _ in range(5):
            claim = await cluster.create(generator.claim())
            made.append(claim)
            allocated = bench.allocate("n0", claim)
            if not isinstance(allocated, Reason):
                status = allocated[0]["status"]
                stored = await cluster.patch(claim, {"status": status}, "status")
                assert stored["status"] == status, seed
                fields.update(*status["allocation"]["devices"]["results"])
        for own in made:
            await cluster.delete(own)
    assert fields >= {"shareID", "consumedCapacity", "tolerations", "bindingConditions"}
