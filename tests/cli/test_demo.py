import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from dra.api.errors import InputError
from dra.cli.demo.environment import run_demo
from dra.cli.demo.scenario import DemoScenario
from dra.testing.binaries import kubernetes_binaries
from dra.testing.jaeger import jaeger_program
from tests.controller.test_tutorial import ALLOCATOR, COMMAND, CONFIG, MANIFESTS

DRA = str(Path(sys.executable).with_name("dra"))
GANG = ("needs 2 nodes in one ", "to node-1 and node-2", "demo/pretrain, of 2: 2 placed")


def assert_told(output, version):
    story = [
        "Simulated: ",
        "class fabric does not exist",
        "create the class fabric",
        "refuses node-1, node-2: rack a has 2 of 3",
        "binds render to node-3",
        "FABRIC_DEVICE_ACCEL_0",
        "deallocates it",
        *(GANG if version >= "1.31" else ()),
        "$ dra status",
        "$ dra explain finetune",
        "needs 4 with the same numaNode" if version >= "1.31" else "What drivers say",
        "has evicted ",
        *(["pretrain-0 http://"] if version >= "1.31" else []),
        "/trace/",
        "The dashboard",
        "http://127.0.0.1:",
    ]
    assert re.search(".*".join(map(re.escape, story)), " ".join(output.split())), output


def follow_the_tutorial(exports, folder):
    files = {"licences.py": ALLOCATOR, "controller.yaml": CONFIG, "render.yaml": MANIFESTS}
    for name, text in files.items():
        (folder / name).write_text(text)
    script = [
        *exports,
        f"{COMMAND.strip()} &",
        "trap 'kill $!; wait' EXIT",
        "kubectl apply -f render.yaml",
        "kubectl wait --for=condition=PodScheduled --timeout=120s pod/render",
    ]
    subprocess.run(["bash", "-ec", "\n".join(script)], check=True, cwd=folder)


def assert_a_second_scheduler_stands_by(exports):
    script = "\n".join([*exports, "exec dra scheduler --sole-scheduler"])
    with subprocess.Popen(["bash", "-ec", script], stderr=subprocess.PIPE, text=True) as second:
        try:
            said = next(line for line in second.stderr if "kube-system/dra-scheduler" in line)
        finally:
            second.terminate()
    assert "Standing by: dra-demo holds" in said


@pytest.mark.kubernetes(until="1.33")
def test_the_demo_tells_its_story_and_exits(dra_version):
    # A first use reports its downloads on stderr.
    kubernetes_binaries(dra_version)
    jaeger_program()
    done = subprocess.run(
        [DRA, "demo", "--kubernetes", dra_version], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert_told(done.stdout, dra_version)


@pytest.mark.kubernetes("1.34")
@pytest.mark.slow
def test_on_a_terminal_it_stays_up_for_kubectl_and_the_tutorial(dra_version, tmp_path):
    ours, theirs = pty.openpty()
    plain = os.environ | {"NO_COLOR": "1", "TERM": "dumb"}
    with subprocess.Popen([DRA, "demo"], stdin=theirs, stdout=theirs, env=plain) as demo:
        os.close(theirs)
        try:
            output = ""
            while not output.rstrip().endswith("  dra explain finetune"):
                output += os.read(ours, 4096).decode()
            assert_told(output, dra_version)
            *setup, _ = output.partition("In another terminal:")[2].strip().splitlines()
            script = [*setup, "kubectl wait --for=jsonpath={.status.phase}=Running pod/finetune"]
            subprocess.run(
                ["bash", "-ec", "\n".join([*script, "dra explain finetune"])], check=True
            )
            page = re.search(r"The dashboard\s+(http\S+)", output)[1]
            with urlopen(f"{page}api/devices") as answer:
                assert len(json.load(answer)["drivers"][0]["nodes"]) == 3
            assert_a_second_scheduler_stands_by(setup[:2])
            follow_the_tutorial(setup[:2], tmp_path)
            remark = ""
            while "licences.example.com" not in remark:
                remark += os.read(ours, 4096).decode()
            assert "stays Pending: the simulated nodes have no node driver" in " ".join(
                remark.split()
            )
        finally:
            demo.send_signal(signal.SIGINT)
    os.close(ours)
    assert demo.returncode == 0
    assert not Path(re.search(r"KUBECONFIG=(\S+)", output)[1]).parent.exists()


@pytest.mark.kubernetes(once=True)
def test_a_step_that_fails_is_an_exit_code_but_a_missing_jaeger_stops_nothing(
    dra_version, monkeypatch, capsys
):
    async def stumble(story):
        await story.cluster.bound("nobody", timeout=0)

    def offline(*_):
        raise InputError("Cannot install jaeger.")

    monkeypatch.setattr("dra.testing.jaeger.install", offline)
    monkeypatch.setattr(DemoScenario, "tell", stumble)
    assert run_demo(dra_version, stay=False) == 1
    out, err = capsys.readouterr()
    assert "Going on without traces. Cannot install jaeger." in out
    assert "Pod nobody to be bound" in err
