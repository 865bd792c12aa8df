"""Containers that report which devices they see, and what they should see."""

import json

from dra.api.convert import decode_object
from tests.kubelet.runtime import IMAGE

ACCEL = "accel.example.com"
FABRIC = "fabric.example.com"

_REPORT = """
for file in /dev/accel-*; do
  [ -c $file ] && echo "$file=$(/bin/busybox head -c 4 $file | /bin/busybox wc -c) bytes"
done
for file in /run/fabric/*; do
  [ -f $file ] && echo "$file=$(/bin/busybox cat $file)"
done
/bin/busybox env | /bin/busybox grep -E '^(ACCEL|FABRIC)_'
echo done
exec /bin/busybox sleep 3600
"""


def container(name, *claims):
    command = ["/bin/busybox", "sh", "-c", _REPORT.replace("$", "$$")]
    resources = {"claims": list(claims)}
    return {"name": name, "image": IMAGE, "command": command, "resources": resources}


async def seen_by(cluster, node, pod, name="main"):
    await cluster.wait_for(lambda: "done" in node.output(pod, name), 150, what=f"{name} to run")
    return dict(line.split("=", 1) for line in node.output(pod, name)[:-1])


async def allocation_of(cluster, pod, entry):
    claim = decode_object(await cluster.allocated(await cluster.claim_of(pod, entry)))
    return claim, claim.status.allocation


def variable(device):
    return device.upper().replace("-", "_")


def accel_view(device, mode="throughput"):
    return {
        f"/dev/{device}": "4 bytes",
        f"ACCEL_DEVICE_{variable(device)}": f"/dev/{device}",
        f"ACCEL_MODE_{variable(device)}": mode,
    }


async def fabric_view(cluster, pod):
    claim, allocation = await allocation_of(cluster, pod, "fabric")
    [result], path = allocation.devices.results, f"/run/fabric/{claim.uid}.json"
    assert allocation.allocator_data
    return {
        path: json.dumps(allocation.allocator_data, sort_keys=True),
        f"FABRIC_DEVICE_{variable(result.device)}": path,
    }
