"""The kubelet's gRPC messages and services, as compiled from protos/.

They are loaded from a descriptor set into a pool of our own. Generated modules would tie us to
one range of protobuf runtimes, and would claim names like `v1alpha1` in the process-wide pool.
"""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

REGISTRATION = "pluginregistration.Registration"
HEALTH_V1 = "v1.DRAResourceHealth"
HEALTH_V1ALPHA1 = "v1alpha1.DRAResourceHealth"
V1 = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
V1BETA1 = "k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin"
V1ALPHA3 = "v1alpha3.Node"

# What a plugin says, when it registers, to offer each service.
OFFERS = {
    V1: "v1.DRAPlugin",
    V1BETA1: "v1beta1.DRAPlugin",
    V1ALPHA3: "1.0.0",
    HEALTH_V1: HEALTH_V1,
    HEALTH_V1ALPHA1: HEALTH_V1ALPHA1,
}

LAST_FLAT_KUBELET = (1, 30)

COMPILED = FileDescriptorSet.FromString((files("dra.node") / "protos/compiled.binpb").read_bytes())
_POOL = DescriptorPool()
for _file in COMPILED.file:
    _POOL.Add(_file)


def _message(name: str) -> Any:
    return GetMessageClass(_POOL.FindMessageTypeByName(name))


InfoRequest = _message("pluginregistration.InfoRequest")
Info = _message("pluginregistration.Info")
Verdict = _message("pluginregistration.Verdict")
VerdictReply = _message("pluginregistration.VerdictReply")
Request = _message("dra.claims.Request")
PrepareReply = _message("dra.claims.PrepareReply")
FlatPrepareReply = _message("dra.claims.FlatPrepareReply")
UnprepareReply = _message("dra.claims.UnprepareReply")
WatchRequest = _message("v1alpha1.WatchRequest")
Report = _message("v1alpha1.Report")


def handler(service: str, **behaviours: Callable[..., Any]) -> grpc.GenericRpcHandler:
    """Serve `service`, given a function for each of its methods."""
    methods = {}
    for method in _POOL.FindServiceByName(service).methods:
        wrap = (
            grpc.unary_stream_rpc_method_handler
            if method.server_streaming
            else grpc.unary_unary_rpc_method_handler
        )
        methods[method.name] = wrap(
            behaviours[method.name], GetMessageClass(method.input_type).FromString, serialize
        )
    return grpc.method_handlers_generic_handler(service, methods)


def serialize(message: Any) -> bytes:
    return bytes(message.SerializeToString())


def address(socket: Path | str) -> str:
    return f"unix:{quote(str(socket))}"
