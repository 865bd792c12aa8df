"""What the chart renders. test_lifecycle.py shows that it works."""

import tomllib

import pytest
import yaml

from dra.api import kinds
from dra.api.convert import V1, V1ALPHA2
from dra.doctor import permissions
from dra.kube.installation import ChartDeployment, Right
from dra.kube.served import Served
from dra.scheduler.config import SchedulerConfig
from dra.telemetry.settings import read_settings
from tests.deploy import chart
from tests.deploy.chart import HelmError, documents, named, render
from tests.deploy.config_schema import regenerated
from tests.deploy.support import FABRIC, GPU, WITH_FABRIC

EVERYTHING = {"ownedDrivers": [GPU], "sampleDriver": {"enabled": True}, "jaeger": {"enabled": True}}


def pod_of(objects, name):
    return named(objects, "Deployment", name)["spec"]["template"]


def granted(objects, name):
    roles = [o for o in objects if o["kind"].endswith("Role") and o["metadata"]["name"] == name]
    return {
        Right(verb, group, resource, role["metadata"].get("namespace", ""), only)
        for role in roles
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        for only in rule.get("resourceNames", [""])
    }


def test_install_yaml_is_what_the_chart_renders():
    stored = documents(chart.INSTALL_YAML.read_text())
    assert stored == documents(chart.plain_manifests()), "Run `make manifests`."


def test_the_schema_has_the_config_models():
    stored = chart.SCHEMA.read_text()
    assert stored == regenerated(stored), "Run `make manifests`."


def test_the_schema_admits_what_the_scheduler_does():
    plugins = [
        {"name": "DynamicResources", "settings": {"strategy": "spread"}},
        {"name": "DefaultPreemption", "enabled": False, "settings": None},
        {"name": "mine:Plugin", "weight": 3, "settings": {"any": {"thing": 1}}},
        {"wasm": "/guests/a.wasm", "settings": {"memoryMiB": 64, "config": {"a": [1]}}},
    ]
    config = {
        "profiles": [{}, {"schedulerName": "other", "plugins": plugins}],
        "policies": [{"name": "cpusets"}, {"name": "mine:Policy", "settings": {"any": 1}}],
        "hookSeconds": 0.5,
    }
    SchedulerConfig.model_validate(config)
    files = named(render(scheduler(**config)), "ConfigMap", "dra-scheduler")["data"]
    assert yaml.safe_load(files["config.yaml"]) == config


def test_the_chart_passes_lint_and_has_the_version_of_the_wheel():
    chart.helm("lint", "--strict", "--kube-version=1.34.0", chart.CHART, values=EVERYTHING)
    version = tomllib.loads((chart.ROOT / "pyproject.toml").read_text())["project"]["version"]
    about = yaml.safe_load((chart.CHART / "Chart.yaml").read_text())
    assert (about["version"], about["appVersion"]) == (version, version)
    [container] = pod_of(render(), "dra-scheduler")["spec"]["containers"]
    assert container["image"] == f"dra-controller:{version}"


@pytest.mark.parametrize("name", ["dra-scheduler", "dra-controller-fabric"])
def test_a_role_grants_what_the_doctor_asks_for_on_some_version_and_no_more(name):
    objects = render(WITH_FABRIC)
    program = ChartDeployment.model_validate(named(objects, "Deployment", name))
    needed = {
        right
        for release, version in (("1.30.3", V1ALPHA2), ("1.36.0", V1))
        for right in permissions.needed(program, Served(release, dict.fromkeys(kinds.ALL, version)))
    }
    # Upstream asks for both verbs. It checks only the one that a request uses.
    assert granted(objects, name) == needed | {permissions.BINDING._replace(verb="update")}
    assert permissions.BINDING in needed


def test_each_controller_has_an_account_and_reads_only_the_kinds_that_it_names():
    seats = {"allocator": "seats:Seats", "driver": "seats.example.com"}
    seats["parameterResources"] = ["plans.seats.example.com"]
    objects = render({"controllers": WITH_FABRIC["controllers"] | {"seats": seats, "off": None}})
    more = granted(objects, "dra-controller-seats") - granted(objects, "dra-controller-fabric")
    assert {(r.verb, r.group, r.resource) for r in more if r.resource != "leases"} == {
        (verb, "seats.example.com", "plans") for verb in ("get", "list", "watch")
    }
    accounts = {o["metadata"]["name"] for o in objects if o["kind"] == "ServiceAccount"}
    assert accounts == {"dra-scheduler", "dra-controller-fabric", "dra-controller-seats"}


def test_a_programs_values_reach_its_pod_and_a_new_config_replaces_it():
    own = {
        "image": "mine:1",
        "replicas": 0,
        "config": {"queue": {"maxBackoffSeconds": 5}},
        "args": ["--log-format=json"],
        "env": [{"name": "A", "value": "own"}],
        "resources": {"limits": {"memory": "8Gi"}},
        "volumes": [{"name": "key", "secret": {"secretName": "key"}}],
        "volumeMounts": [{"name": "key", "mountPath": "/key"}],
        "nodeSelector": {"role": "system"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "",
    }
    shared = {"env": [{"name": "A", "value": "shared"}, {"name": "B", "value": "shared"}]}
    objects = render(shared | {"scheduler": own, "imagePullSecrets": [{"name": "pull"}]})
    pod, usual = pod_of(objects, "dra-scheduler"), pod_of(render(), "dra-scheduler")
    spec, [container] = pod["spec"], pod["spec"]["containers"]
    assert named(objects, "Deployment", "dra-scheduler")["spec"]["replicas"] == 0
    assert (container["image"], container["resources"]) == (own["image"], own["resources"])
    assert container["args"][-1:] == own["args"]
    assert container["env"] == [shared["env"][1], own["env"][0]]
    assert container["volumeMounts"][-1:] == own["volumeMounts"]
    assert (spec["volumes"][-1:], spec["tolerations"]) == (own["volumes"], own["tolerations"])
    assert spec["nodeSelector"] == {"role": "system", "kubernetes.io/os": "linux"}
    assert spec["imagePullSecrets"] == [{"name": "pull"}]
    assert "priorityClassName" not in spec
    files = named(objects, "ConfigMap", "dra-scheduler")["data"]
    assert yaml.safe_load(files["config.yaml"]) == own["config"]
    assert pod["metadata"]["annotations"] != usual["metadata"]["annotations"]


def test_a_controller_installs_alone_with_the_usual_pod_values():
    away = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    values = controller(
        podLabels={"team": "fabric", "app.kubernetes.io/name": "mine"},
        podAnnotations={"prometheus.io/scrape": "true"},
        serviceAccount={"name": "vendor", "annotations": {"role": "fabric"}},
        envFrom=[{"secretRef": {"name": "token"}}],
        affinity=away,
    )
    objects = render(values | {"scheduler": {"enabled": False}})
    assert not [o for o in objects if "scheduler" in o["metadata"]["name"]]
    pod = pod_of(objects, "dra-controller-x")
    selector = named(objects, "Deployment", "dra-controller-x")["spec"]["selector"]
    assert pod["metadata"]["labels"] == selector["matchLabels"] | {"team": "fabric"}
    assert set(pod["metadata"]["annotations"]) == {
        "prometheus.io/scrape",
        "dra.internal/config-digest",
    }
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["affinity"]) == ("vendor", away)
    assert pod["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "token"}}]
    account = named(objects, "ServiceAccount", "vendor")
    assert account["metadata"]["annotations"] == {"role": "fabric"}


def test_an_account_that_exists_gets_the_roles_and_passes_the_fence():
    theirs = controller(serviceAccount={"create": False, "name": "theirs"})
    ours = {"scheduler": {"serviceAccount": {"name": "ours"}}, "ownedDrivers": [FABRIC]}
    objects = render(theirs | ours)
    assert [o["metadata"]["name"] for o in objects if o["kind"] == "ServiceAccount"] == ["ours"]
    assert {s["name"] for o in objects for s in o.get("subjects", ())} == {"ours", "theirs"}
    assert "'name': 'theirs'" in str(named(objects, "FlowSchema", "dra-controller-x"))
    fence = str(named(objects, "ValidatingAdmissionPolicy", "dra-fence"))
    assert "dra-system:ours" in fence and "dra-system:theirs" in fence


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        ({}, 630),
        ({"config": {"allocators": {FABRIC: {"timeoutSeconds": 44.5}}}}, 75),
        ({"config": {"allocators": {FABRIC: {"timeoutSeconds": 900}}}}, 930),
        ({"terminationGracePeriodSeconds": 0}, 0),
    ],
)
def test_a_controllers_grace_period_follows_its_time_out(values, seconds):
    pod = pod_of(render(controller(**values)), "dra-controller-x")
    assert pod["spec"]["terminationGracePeriodSeconds"] == seconds


def test_with_jaeger_every_program_sends_its_spans_there():
    objects = render(EVERYTHING)
    ports = named(objects, "Service", "dra-jaeger")["spec"]["ports"]
    port = next(each["port"] for each in ports if each["name"] == "zipkin")
    programs = [o for o in objects if o["kind"] in ("Deployment", "DaemonSet")]
    programs.remove(named(objects, "Deployment", "dra-jaeger"))
    assert len(programs) == 3
    for each in programs:
        [container] = each["spec"]["template"]["spec"]["containers"]
        settings = read_settings({v["name"]: v.get("value", "") for v in container["env"]})
        assert settings.endpoint == f"http://dra-jaeger.dra-system.svc:{port}/api/v2/spans"


def scheduler(**config):
    return {"scheduler": {"config": config}}


def plugin(**entry):
    return scheduler(profiles=[{"plugins": [entry]}])


def controller(**values):
    return {"controllers": {"x": WITH_FABRIC["controllers"]["fabric"] | values}}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"ownedDriver": [GPU]}, "ownedDriver"),
        ({"ownedDrivers": GPU}, "/ownedDrivers"),
        ({"ownedDrivers": ['a" || "b']}, "/ownedDrivers/0"),
        ({"scheduler": {"replica": 1}}, "replica"),
        ({"scheduler": {"config": {"ownership": {"drivers": [GPU]}}}}, "without a fence"),
        (scheduler(polices=[]), "/scheduler/config.*polices"),
        (scheduler(queue={"sweepSeconds": 0}), "/scheduler/config/queue/sweepSeconds"),
        (plugin(weight=1), "/plugins/0.*name"),
        (plugin(name="DynamicResources", settings={"stratgy": "pack"}), "/settings.*stratgy"),
        (plugin(name="NodePorts", settings={"some": 1}), "/settings.*some"),
        (plugin(wasm="a.wasm", settings={"memory": 1}), "/settings.*memory"),
        (scheduler(policies=[{"name": "cpusets", "settings": {"x": 1}}]), "/settings.*'x'"),
        ({"fleet": {"config": {"polices": []}}}, "/fleet/config.*polices"),
        (controller(config={"allocator": {}}), "/controllers/x/config.*allocator"),
        ({"controllers": {"x": {"allocator": "fabric"}}}, "driver"),
        (
            {"scheduler": {"enabled": False}, "ownedDrivers": [GPU]},
            "release that has the scheduler",
        ),
        (
            {"scheduler": {"enabled": False}, "soleScheduler": True},
            "release that has the scheduler",
        ),
        ({"externalControllers": {FABRIC: "vendor"}}, "/externalControllers"),
        (controller(serviceAccount={"create": False}), "name"),
        (controller(podLabels={"a": 1}), "/podLabels/a"),
        (controller(parameterResources=["secrets"]), "/parameterResources/0"),
        (controller(parameterResources=["*.example.com"]), "/parameterResources/0"),
        (controller() | {"sampleDriver": {"enabled": True}}, f"both have the driver {FABRIC}"),
    ],
)
def test_bad_values_are_refused_by_name(values, complaint):
    with pytest.raises(HelmError, match=complaint):
        render(values)
