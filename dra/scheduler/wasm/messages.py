"""The messages of protos/objects.proto, from the descriptor set that `make protos` compiles."""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages

COMPILED = FileDescriptorSet.FromString(
    (files("dra.scheduler.wasm") / "protos/compiled.binpb").read_bytes()
)
_MESSAGES: dict[str, Any] = GetMessages(COMPILED.file)

Envelope = _MESSAGES["dra.wasm.Envelope"]
Object = _MESSAGES["dra.wasm.Object"]
ObjectList = _MESSAGES["dra.wasm.ObjectList"]
WatchEvent = _MESSAGES["dra.wasm.WatchEvent"]
Status = _MESSAGES["dra.wasm.Status"]
Node = _MESSAGES["dra.wasm.Node"]
