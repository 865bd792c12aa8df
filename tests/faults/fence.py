"""The chart's fence and service accounts, for a run beside kube-scheduler."""

import asyncio

import yaml

from tests.deploy.support import apply_chart
from tests.faults.ledger import DRIVER
from tests.faults.workload import GPU

DRIVERS = [GPU, DRIVER]


async def install(cluster):
    """Returns each program's kubeconfig, with the chart's rights and the pod's namespace."""
    ports = {"allocator": "tests.faults.ledger:Ports", "driver": DRIVER}
    await apply_chart(cluster, {"ownedDrivers": DRIVERS, "controllers": {"ports": ports}})
    kubeconfigs = {}
    for program, account in {"scheduler": "scheduler", "controller": "controller-ports"}.items():
        path = cluster.control_plane.service_account_kubeconfig(cluster.namespace, f"dra-{account}")
        config = yaml.safe_load(path.read_text())
        config["contexts"][0]["context"]["namespace"] = cluster.namespace
        path.write_text(yaml.safe_dump(config))
        kubeconfigs[program] = path
    return kubeconfigs


async def keep_kube_scheduler_running(plane):
    """As its kubelet would. Its crash is no violation of dra's."""
    while True:
        if plane.running and not plane.kube_scheduler_running:
            ending = plane.log("kube-scheduler")[-3000:]
            print(f"kube-scheduler has exited, and is restarted. Its log ends:\n{ending}")
            plane._start_component("kube-scheduler", ())
        await asyncio.sleep(0.5)
