"""`dra controller`, and the checks that come before it connects."""

import subprocess
import sys
from pathlib import Path

import pytest

from dra.api.errors import InputError
from dra.controller.config import ControllerConfig, configure
from dra_example.fabric import Fabric

DRA = Path(sys.executable).with_name("dra")


def variant(**attributes):
    return type("Mine", (Fabric,), attributes)()


@pytest.mark.parametrize(
    ("allocators", "sections", "complaint"),
    [
        ([variant(driver="Fabric Driver")], {}, "Mine.driver must be a lower-case DNS name"),
        ([variant(deallocate=lambda self, claim: None)], {}, "Mine.deallocate is not a coroutine"),
        ([variant(Parameters=dict)], {}, "Mine.Parameters must be a subclass"),
        ([variant(timeout=None)], {}, "Mine.timeout must be a positive number"),
        ([Fabric], {}, "Fabric is a class. Pass an instance"),
        ([Fabric(), variant()], {}, "Fabric and Mine both allocate for fabric.example.com"),
        ([Fabric()], {"fabric": {}}, "allocators.fabric: no allocator has this driver name"),
    ],
)
def test_an_unusable_allocator_is_named(allocators, sections, complaint):
    with pytest.raises(InputError, match=complaint):
        configure(allocators, ControllerConfig(allocators=sections))


@pytest.mark.parametrize(
    ("allocator", "config", "complaint"),
    [
        ("nowhere:Thing", "", "Cannot import the Allocator nowhere:Thing"),
        (
            "fabric",
            "allocators: {fabric.example.com: {settings: {accelerators: -1}}}",
            "config.yaml: allocators.fabric.example.com.settings: accelerators:",
        ),
        ("fabric", "", "absent-kubeconfig"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, allocator, config, complaint):
    (tmp_path / "config.yaml").write_text(config)
    options = ["--config=config.yaml", "--kubeconfig=absent-kubeconfig", "--allocator", allocator]
    ran = subprocess.run(
        [DRA, "controller", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.returncode, len(ran.stderr.splitlines())) == (2, 1), ran.stderr
    assert complaint in ran.stderr


def test_the_file_overrides_the_time_out_and_the_settings():
    section = {"timeoutSeconds": 90, "settings": {"racks": {"a": 8}}}
    configure([fabric := Fabric()], ControllerConfig(allocators={Fabric.driver: section}))
    assert (fabric.timeout, fabric.settings.racks, Fabric.timeout) == (90, {"a": 8}, 60)
