import re
import subprocess
import sys
from pathlib import Path

import pytest
import wasmtime
import yaml

from dra.api.errors import InputError
from dra.runtime.config import parse_config
from dra.scheduler.config import SchedulerConfig
from tests.scheduler.support import profile_for
from tests.scheduler.test_docs import example
from tests.scheduler.wasm.support import status, wat

FILTER = '(func (export "filter") (result i32) (i32.const 0))'
MEMORY = '(memory (export "memory") 1)'


def load(*entries):
    return profile_for([], config={"profiles": [{"plugins": entries}]})


def dra(*arguments, before="", cwd=None):
    code = f"import sys; {before}from dra.cli.app import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "it is empty"),
        ("\0asm\1\0\0\0\x01", "not a valid module"),
        ("apiVersion: v1", "not a valid module"),
        (f"(module {MEMORY})", "it exports none of prefilter"),
        (f"(module {FILTER})", "does not export its memory"),
        (f'(module {MEMORY} (func (export "score")))', "score must be a function () -> (i64)"),
        (f'(module (import "env" "dial" (func)) {MEMORY} {FILTER})', "env::dial"),
        (f'(module (import "k8s.io/api" "node" (func)) {MEMORY} {FILTER})', "k8s.io/api::node"),
        (f'(module (memory (export "memory") 1 1 shared) {FILTER})', "not a valid module"),
        (f'(module (memory (export "memory") 5000) {FILTER})', "memory limits"),
        (wat(_start="unreachable", filter=status()), "cannot start: wasm trap"),
        (wat(enqueue="(call $result.cluster_events @'abc')", filter=status()), "not pairs"),
        (wat(enqueue="(call $result.cluster_events @'x\0\0\0\1\0\0\0')", bind=status()), "120"),
    ],
    ids=lambda value: value if len(value) < 40 else "module",
)
def test_what_is_not_a_guest_is_refused_with_the_reason(tmp_path, content, problem):
    (file := tmp_path / "odd.wasm").write_text(content)
    with pytest.raises(InputError, match=f"odd.wasm.*{re.escape(problem)}"):
        load({"wasm": file})


@pytest.mark.parametrize("result", ["anyref", "v128"])
def test_a_hook_of_a_type_that_wasmtime_cannot_name_is_refused(tmp_path, result):
    hook = f'(func (export "filter") (result {result}) unreachable)'
    (file := tmp_path / "odd.wat").write_text(f"(module {MEMORY} {hook})")
    # In a process of its own, since the failure is an abort.
    ran = dra("scheduler", "--wasm", file, "--kubeconfig", tmp_path / "none")
    assert (ran.returncode, "filter must be a function () -> (i32)" in ran.stderr) == (2, True)


def test_a_guest_takes_part_only_where_it_exports(tmp_path):
    (file := tmp_path / "gate.wasm").write_bytes(wasmtime.wat2wasm(wat(prebind=status())))
    profile = load({"wasm": file}, {"wasm": file, "name": "twin", "weight": 7})
    hooks = {hook for hook, plugins in profile.at.items() if "gate" in [p.name for p in plugins]}
    assert hooks == {"reserve", "pre_bind", "attempt_ended"}
    assert "gate" in [plugin.name for plugin in profile.filters.pre_filters]
    assert [plugin.weight for plugin in profile.plugins if plugin.name == "twin"] == [7]


def test_mistakes_in_the_entry(tmp_path):
    (file := tmp_path / "binder.wat").write_text(wat(bind=status()))
    for entries, problem in [
        ([{"wasm": tmp_path}], "Cannot read"),
        ([{"wasm": file, "settings": {"instances": 0}}], r"plugins\[0\].settings: instances"),
        ([{"wasm": file, "name": "NodePorts"}], "two plugins are called NodePorts"),
        ([{"wasm": file}, {"name": "DefaultBinder", "enabled": False}], "no plugin binds"),
    ]:
        with pytest.raises(InputError, match=problem):
            load(*entries)


def test_the_option_adds_to_every_profile_and_keeps_an_entrys_settings():
    entry = {"wasm": "a.wasm", "weight": 3}
    profiles = [{"plugins": [entry]}, {"schedulerName": "other"}]
    config = parse_config({"profiles": profiles}, SchedulerConfig, "f").with_wasm([Path("a.wasm")])
    found = [[(e.name, e.weight) for e in profile.plugins] for profile in config.profiles]
    assert found == [[("a", 3)], [("a", None)]]


def test_the_command_names_the_missing_extra_before_it_connects(tmp_path):
    arguments = ("scheduler", "--wasm", "a.wasm", "--kubeconfig", tmp_path / "none")
    result = dra(*arguments, before="sys.modules['wasmtime'] = None; ")
    assert (result.returncode, "the extra `wasm`" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", [["plan"], ["explain", "p"]], ids=lambda command: command[0])
def test_commands_that_only_decide_say_that_they_leave_guests_out(tmp_path, command):
    objects = """
{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {allocatable: {pods: 1}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c}]}}
"""
    (tmp_path / "objects.yaml").write_text(objects)
    (tmp_path / "config.yaml").write_text("profiles: [{plugins: [{wasm: absent.wasm}]}]")
    arguments = (*command, "-f", "objects.yaml", "--config", "config.yaml")
    result = dra(*arguments, before="sys.modules['wasmtime'] = None; ", cwd=tmp_path)
    assert result.returncode == 0
    assert "plugin absent of dra-scheduler runs only in" in " ".join(result.stderr.split())


@pytest.mark.kubernetes(once=True)
async def test_the_manuals_example(cluster, tmp_path, monkeypatch):
    (tmp_path / "prefix.wat").write_text(example("wasm.md", "wat"))
    monkeypatch.chdir(tmp_path)
    await cluster.add_node("cpu-1")
    await cluster.run_scheduler(yaml.safe_load(example("wasm.md", "yaml")))
    pod = await cluster.add_pod("p")
    await cluster.unschedulable(pod, "1 node(s) had the wrong prefix")
    await cluster.add_node("gpu-1")
    assert await cluster.bound(pod) == "gpu-1"
