import os
import shlex
import subprocess
import sys
from itertools import combinations

import pytest

from dra import DevicePolicy
from tests.scheduler.plugins.preemption.scenes import Scene
from tests.support.commands import CLUSTER, EXAMPLES, ODD_TEXT, TRAINING, URGENT, dra, write
from tests.support.device_bench import claim, exact, gpus
from tests.support.documents import document, pod
from tests.support.hard_claims import bin_packing, crowded_node

DRA = [sys.executable, "-c", "from dra.cli.app import main; main()"]


class Last(DevicePolicy):
    driver = "gpu.example.com"

    def choose(self, request, free):
        yield free[-request.count :]


class Wasteful(DevicePolicy):
    driver = "gpu.example.com"

    def choose(self, request, free):
        return combinations(sorted(free, key=lambda d: -d.attributes["index"])[:13], request.count)


class Misspelt(Last):
    driver = "gpu.exmaple.com"


class Driverless(DevicePolicy):
    pass


def one_gpu(name="p", **spec):
    entries = [{"name": "gpu", "resourceClaimName": "c"}]
    return claim("c", gpu=1), pod(name, resourceClaims=entries, **spec)


def test_json_has_exactly_the_documented_fields():
    result = dra("plan", "-f", CLUSTER, "-f", TRAINING, "-o", "json")
    first, _, last = result.json["pods"]
    device = {"request": "gpu", "driver": "gpu.example.com", "pool": "n2"}
    assert first == {
        "namespace": "default",
        "name": "train-0",
        "node": "n2",
        "reason": "",
        "claims": {"train-0-gpus": [device | {"device": "gpu-0"}, device | {"device": "gpu-1"}]},
    }
    assert "research/notebook" in last.pop("reason")
    assert last == {"namespace": "default", "name": "train-2", "node": None, "claims": {}}
    assert result.code == 1


def test_a_pod_that_evicts_has_its_node_and_its_victims():
    result = dra("plan", "-f", CLUSTER, URGENT, "-ojson")
    second = result.json["pods"][1]
    victim = {"namespace": "research", "name": "notebook", "node": "n1", "priority": 0}
    assert (result.code, second["node"], second["evicts"]) == (0, "n1", [victim])


def test_files_keep_their_order_however_they_are_given(tmp_path):
    a, b, c = (write(tmp_path, pod(name), name=name) for name in "abc")
    result = dra("plan", "-f", a, b, "-o", "json", f"--filename={c}", CLUSTER)
    assert [each["name"] for each in result.json["pods"]] == ["a", "b", "c"]


def test_notes_go_to_standard_error(tmp_path):
    result = dra(
        "plan", "-o", "json", "-f", write(tmp_path, document("Service", "web"), *one_gpu())
    )
    assert result.json["pods"][0]["node"] is None
    for note in ("skipped Service", "no node in the input", "classes are not in the input"):
        assert note in result.err


def test_a_preset_pod_with_an_unallocated_claim_is_not_a_success(tmp_path):
    result = dra("plan", "-f", CLUSTER, write(tmp_path, *one_gpu(nodeName="n2")))
    assert result.code == 1
    assert "would never start: default/p." in result.out
    assert dra("plan", "-f", CLUSTER).code == 0


def test_a_negotiated_claim_is_reported_as_depending_on_its_driver(tmp_path):
    fabric = document("ResourceClass", "gpu", driverName="fabric.example.com")
    files = CLUSTER, write(tmp_path, fabric | {"apiVersion": "dra.internal/v1alpha1"}, *one_gpu())
    result = dra("plan", "-f", *files, "-o", "json")
    [planned] = result.json["pods"]
    assert (result.code, planned["claims"]) == (0, {"c": []})
    assert planned["node"] and planned["negotiated"] == {"c": "fabric.example.com"}
    assert planned["reason"] == "claim c depends on its driver fabric.example.com"
    assert planned["reason"] in dra("plan", "-f", *files).out


def test_a_classic_claims_parameters_are_not_dropped_for_a_device_class(tmp_path):
    spec = {"resourceClassName": "gpu", "parametersRef": {"kind": "Parameters", "name": "four"}}
    classic = document("ResourceClaim", "c", spec=spec) | {"apiVersion": "resource.k8s.io/v1alpha2"}
    result = dra("plan", "-f", CLUSTER, write(tmp_path, classic, one_gpu()[1]))
    assert result.code == 1
    assert "parametersRef" in result.out


def test_undecided_is_not_called_does_not_fit(tmp_path):
    scene = Scene(crowded_node("n1", 8), bin_packing(8), one_gpu()[1])
    result = dra("plan", "-f", write(tmp_path, *scene.objects))
    assert result.code == 1
    assert "default/p is undecided" in result.out
    assert "does not fit" not in result.out


def test_policies_and_the_config_have_their_say(tmp_path):
    def choice(*options):
        result = dra("plan", "-o", "json", "-f", CLUSTER, write(tmp_path, *one_gpu()), *options)
        [device] = result.json["pods"][0]["claims"]["c"]
        return device["pool"], device["device"]

    config = tmp_path / "config.yaml"
    config.write_text(
        "profiles: [{plugins: [{name: DynamicResources, settings: {strategy: spread}}]}]"
    )
    assert choice() == ("n1", "gpu-0")
    assert choice("--policy", f"{__name__}:Last") == ("n1", "gpu-3")
    assert choice("--config", config)[0] == "n2"


@pytest.mark.parametrize(("policy", "noted"), [("Misspelt", True), ("Last", False)])
def test_a_policy_whose_driver_has_no_devices_is_noted(policy, noted):
    result = dra("plan", "-f", CLUSTER, TRAINING, "--policy", f"{__name__}:{policy}")
    assert (f"the policy {policy} is unused" in result.err) == noted


def test_a_policy_without_a_driver_is_not_blamed_on_a_plugin(caplog):
    result = dra("plan", "-f", CLUSTER, "--policy", f"{__name__}:Driverless")
    assert result.code == 2
    assert "The policy Driverless names no driver" in result.err
    assert "DynamicResources" not in result.err + caplog.text


def test_an_empty_section_of_the_config_is_named_without_our_class(tmp_path):
    (config := tmp_path / "config.yaml").write_text("queue:\n")
    result = dra("plan", "-f", CLUSTER, "--config", config)
    assert "queue: Input should be a valid dictionary" in result.err
    assert "QueueConfig" not in result.err


def test_a_policys_refusal_that_took_a_larger_budget_is_not_called_undecided(tmp_path):
    scene = Scene(claim("c", a=8, b=exact(8, "index >= 8")))
    scene.node("n1", gpus(16))
    scene.pod("p", 0, claims=["c"])
    path = write(tmp_path, *scene.objects)
    result = dra("plan", "-o", "json", "-f", path, "--policy", f"{__name__}:Wasteful")
    [reason] = [each["reason"] for each in result.json["pods"]]
    assert "policy Wasteful offered no usable choice" in reason
    assert "budget" not in reason


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "-f"),
        (["-f", "absent.yaml"], "absent.yaml"),
        (["-f", __file__], "test_plan.py"),
        (["-f", CLUSTER, "-o", "xml"], "xml"),
        (["-f", CLUSTER, "--policy", "absent"], "absent"),
        (["-f", CLUSTER, "--config", TRAINING], "training.yaml"),
    ],
)
def test_bad_input_exits_with_2_and_prints_no_plan(words, cause):
    result = dra("plan", *words)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_users_text_stays_text_on_an_ascii_terminal_and_no_client_is_loaded(tmp_path):
    scene = Scene(pod(nodeSelector={"a": "b"}), pod("q", schedulingGates=[{"name": ODD_TEXT}]))
    scene.node("n1", gpus(1))
    result = subprocess.run(
        [*DRA, "plan", "-f", "-"],
        input=write(tmp_path, *scene.objects).read_bytes(),
        env=os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
    )
    assert result.returncode == 1
    assert rb"[red]x[/red]\x1b[2J\xe9" in result.stdout
    assert b" dra.scheduler.offline.planner" in result.stderr
    assert not any(name in result.stderr for name in (b" aiohttp", b" grpc"))


def test_a_closed_pipe_is_neither_a_crash_nor_does_not_fit():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*DRA, "plan", "-f", CLUSTER, URGENT], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_the_manuals_examples_print_what_it_shows(monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    monkeypatch.setenv("COLUMNS", "80")
    manual = (EXAMPLES.parent / "docs/commands.md").read_text()
    examples = [block.partition("```")[0] for block in manual.split("```console\n$ dra ")[1:]]
    assert len(examples) >= 4
    for example in examples:
        command, _, shown = example.partition("\n")
        assert dra(*shlex.split(command)).out.split() == shown.split(), command
