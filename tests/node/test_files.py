"""The formats that outlive a process: the checkpoint, CDI specs and the compiled protos."""

import hashlib
import json
import os
import re
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from dra.node import (
    AllocatedDevice,
    Claim,
    ClaimError,
    ContainerEdits,
    DeviceFile,
    Mount,
    Request,
    wire,
)
from dra.node.cdi import CdiSpecs
from dra.node.checkpoint import Checkpoint, ClaimRecord

EDITS = ContainerEdits({"A": "é=1"}, [DeviceFile("/dev/a")], [Mount("/in", "/out")])
REQUEST = Request("r", (AllocatedDevice("n1", "a"),), {"rate": 0.1})
RECORD = ClaimRecord(
    claim=Claim("u1", "ns", "c", (REQUEST,), {"k": [1]}), boot_id="b", edits={"r": EDITS}
)

# Nodes hold files of this form, so every later release must read it.
VERSION_1 = (
    '{"boot_id":"b","claim":{"data":{"k":[1]},"name":"c","namespace":"ns","requests":[{"devices":'
    '[{"admin_access":false,"name":"a","pool":"n1"}],"name":"r","parameters":{"rate":0.1}}],'
    '"uid":"u1"},"edits":{"r":{"device_files":[{"host_path":null,"path":"/dev/a","permissions":'
    '"rw"}],"env":{"A":"\\u00e9=1"},"mounts":[{"host_path":"/out","path":"/in","writable":false}]}}}'
)


def envelope(record=VERSION_1, version=1):
    checksum = hashlib.sha256(record.encode()).hexdigest()
    return f'{{"version": {version}, "sha256": "{checksum}", "record": {record}}}'


def test_version_1_is_read_and_written_as_documented(tmp_path):
    path = tmp_path / "u1.json"
    path.write_text(envelope())
    assert Checkpoint(tmp_path).read("u1") == RECORD
    Checkpoint(tmp_path).write(RECORD)
    assert json.loads(path.read_text()) == json.loads(envelope())
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        (envelope()[:-9], "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "no version"),
        (envelope(version=2), "version 2, and this release reads only 1"),
        (envelope().replace("n1", "n2"), "checksum"),
        (envelope('{"boot_id":"b"}'), "claim: Field required"),
        (envelope(VERSION_1.replace("u1", "u2")), "that of claim u2"),
    ],
    ids=range(8),
)
def test_damage_is_named_and_left_in_place(tmp_path, content, cause):
    path = tmp_path / "u1.json"
    path.write_text(content)
    with pytest.raises(ClaimError, match=f"{re.escape(str(path))} is unusable: .*{cause}"):
        Checkpoint(tmp_path).read("u1")
    assert path.read_text() == content


def test_an_interrupted_write_leaves_the_old_file_and_no_other_spec(tmp_path, monkeypatch):
    def crash(descriptor):
        raise OSError("no space")

    specs = CdiSpecs(tmp_path, "d")
    specs.write("u1", {"r": EDITS})
    [path] = tmp_path.iterdir()
    before = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(os, "fsync", crash)
        specs.write("u1", {"other": EDITS})
    assert (list(tmp_path.glob("*.json")), path.read_bytes()) == ([path], before)
    specs.remove("u1")
    assert not list(tmp_path.iterdir())


def test_a_cdi_spec_has_a_device_for_each_request_with_edits(tmp_path):
    names = CdiSpecs(tmp_path, "3d.example.com").write("u1", {"r": EDITS, "idle": ContainerEdits()})
    assert names == {"r": "k8s.3d.example.com/claim=u1-r"}
    [path] = tmp_path.iterdir()
    assert path.name == "k8s.3d.example.com-claim_u1.json"  # A later release must remove it.
    options = ["rbind", "nosuid", "nodev", "ro"]
    edits = {
        "env": ["A=é=1"],
        "deviceNodes": [{"path": "/dev/a", "hostPath": "/dev/a", "permissions": "rw"}],
        "mounts": [{"containerPath": "/in", "hostPath": "/out", "options": options}],
    }
    assert json.loads(path.read_text()) == {
        "cdiVersion": "0.5.0",
        "kind": "k8s.3d.example.com/claim",
        "devices": [{"name": "u1-r", "containerEdits": edits}],
    }


def test_the_compiled_protos_match_their_sources(tmp_path):
    folder, output = Path(wire.__file__).with_name("protos"), tmp_path / "fresh"
    sources = sorted(map(str, folder.glob("*.proto")))
    assert protoc.main(["protoc", f"-I{folder}", f"-o{output}", *sources]) == 0
    fresh = FileDescriptorSet.FromString(output.read_bytes())
    committed = {file.name: file for file in wire.COMPILED.file}
    assert committed == {file.name: file for file in fresh.file}, "Run `make protos`."
