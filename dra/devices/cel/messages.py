"""The protobuf messages that we exchange with cel-expr-python, which ships no Python classes.

They are compiled from protos/, and loaded into a pool of our own.
"""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

# The one field of a quantity or version. Selectors must not read it, so `rewrite` refuses the name.
HIDDEN_FIELD = "dra_hidden"

COMPILED = FileDescriptorSet.FromString(
    (files("dra.devices.cel") / "protos/compiled.binpb").read_bytes()
)
POOL = DescriptorPool()
for _file in COMPILED.file:
    POOL.Add(_file)


def _message_class(name: str) -> Any:
    return GetMessageClass(POOL.FindMessageTypeByName(name))


Checked = _message_class("dra.cel.Checked")
Parsed = _message_class("dra.cel.Parsed")
QuantityMessage = _message_class("kubernetes.Quantity")
SemverMessage = _message_class("kubernetes.Semver")
