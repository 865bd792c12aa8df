"""The health stream, read as bytes so that the field numbers are checked against Kubernetes'."""

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from dra.node import Device, wire
from tests.node.support import DRIVER, Shelf, serving

pytestmark = pytest.mark.kubernetes(since="1.31", once=True)


def fields(data):
    return {each.field_number: each.data for each in UnknownFieldSet(Empty.FromString(data))}


@pytest.mark.parametrize("service", ["v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"])
async def test_a_report_has_the_problem_and_lasts_for_three_discoveries(cluster, kubelet, service):
    shelf = Shelf([Device("d", problem="overheated " + "\u00b0" * 2000)])
    async with serving(cluster, kubelet, shelf, interval=40):
        address = wire.address(await kubelet._endpoint(DRIVER))
        async with grpc.aio.insecure_channel(address) as channel:
            report = await channel.unary_stream(f"/{service}/NodeWatchResources")(b"").read()
    assert service in wire.OFFERS.values()
    device = fields(fields(report)[1])
    assert (device[2], device[4]) == (2, 120)
    assert device[5].decode().startswith("overheated \u00b0")
    assert len(device[5]) <= 1024
