"""A cluster whose CRDs come, go and come again under a running scheduler."""

import pytest
import yaml

from dra.api import kinds
from dra.testing import Cluster, ControlPlane
from dra.testing.manifests import manifests_folder
from dra_example.fabric import Fabric
from tests.scheduler.support import GPU


@pytest.mark.slow
@pytest.mark.kubernetes(since="1.32", once=True)
async def test_negotiation_is_picked_up_whenever_the_crds_are_there(dra_version):
    files = sorted((manifests_folder() / "chart" / "crds").glob("*.yaml"))
    with ControlPlane(dra_version, crds=False) as plane:
        async with Cluster(plane) as cluster:
            await cluster.add_node("n1", {"example.com/rack": "a"})
            await cluster.add_device_class("gpu", driver=GPU)
            await cluster.add_slice("n1", GPU, ["gpu-0", "gpu-1"])
            snapshot = (await cluster.run_scheduler()).program.snapshot
            crds = []
            for turn in "ab":
                for crd in crds:
                    await cluster.delete(crd)
                    await cluster.gone(crd)
                await cluster.wait_for(lambda: not snapshot.objects(kinds.RESOURCE_CLASS))
                claim = await cluster.add_claim(f"gpu-{turn}", "gpu")
                await cluster.bound(await cluster.add_pod(f"published-{turn}", [claim]))
                claim = await cluster.add_claim(f"fabric-{turn}", "fabric")
                pod = await cluster.add_pod(f"negotiated-{turn}", [claim])
                await cluster.unschedulable(pod, "class fabric does not exist")

                crds = [await cluster.create(yaml.safe_load(each.read_text())) for each in files]
                await cluster.add_class("fabric", "fabric.example.com")
                controller = await cluster.run_controller(Fabric())
                await cluster.bound(pod)
                await controller.stop()
