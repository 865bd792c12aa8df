from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from dra.devices.cel import messages


def test_the_compiled_protos_match_their_sources(tmp_path):
    folder, output = Path(messages.__file__).with_name("protos"), tmp_path / "fresh"
    sources = sorted(map(str, folder.glob("*.proto")))
    assert protoc.main(["protoc", f"-I{folder}", f"-o{output}", *sources]) == 0
    assert FileDescriptorSet.FromString(output.read_bytes()) == messages.COMPILED, "make protos"
