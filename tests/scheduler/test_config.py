import pytest
import yaml

from dra.api.errors import InputError
from dra.runtime.config import load_config
from dra.scheduler.config import SchedulerConfig
from dra.scheduler.framework import kinds
from dra.scheduler.profiles import build_profiles
from dra.scheduler.snapshot.snapshot import Snapshot

THIRD_PARTY = """
from pydantic import BaseModel
from dra.scheduler.framework import Plugin

class Lucky(Plugin):
    class Settings(BaseModel):
        number: int

class Backwards(Plugin):
    def sort_key(self, pod):
        return (pod.spec.priority,)

class Stillborn(Plugin):
    def setup(self):
        raise OSError("no licence")
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    (tmp_path / "third_party.py").write_text(THIRD_PARTY)
    (info := tmp_path / "third_party-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: third-party\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[dra.plugins]\nlucky = third_party:Lucky\n")
    monkeypatch.syspath_prepend(tmp_path)

    def build(content):
        path = tmp_path / "s.yaml"
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return build_profiles(load_config(path, SchedulerConfig), Snapshot(), source=str(path))

    return build


def plugins(*entries):
    return {"profiles": [{"plugins": list(entries)}]}


def test_an_entry_point_plugin_gets_its_settings_and_runs_before_devices_are_chosen(build):
    profile = build(plugins({"name": "lucky", "settings": {"number": 7}}))["dra-scheduler"]
    names = [plugin.name for plugin in profile.plugins]
    assert names.index("Lucky") == names.index("DynamicResources") - 1
    assert profile.plugins[names.index("Lucky")].settings.number == 7


def test_an_empty_file_is_the_default(build):
    assert list(build("# nothing\n")) == ["dra-scheduler"]


def test_a_disabled_plugin_needs_no_watch(build):
    assert kinds.DISRUPTION_BUDGET in build("")["dra-scheduler"].kinds
    without = build(plugins({"name": "DefaultPreemption", "enabled": False}))
    assert kinds.DISRUPTION_BUDGET not in without["dra-scheduler"].kinds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("profiles: [", "s.yaml"),
        ("a: 1\n---\nb: 2", "2 YAML documents"),
        ({"profile": []}, "profile: Extra inputs"),
        ({"profiles": []}, "profiles: "),
        ({"profiles": [{}, {}]}, "schedulerName dra-scheduler is listed twice"),
        ({"queue": {"sweepSeconds": 0}}, "queue.sweepSeconds: "),
        (plugins({"name": "NodeAffinity", "weight": -1}), r"plugins\[0\].weight"),
        (plugins({"name": "NodeAfinity"}), r"plugins\[0\].name.*installed: lucky.*NodeAffinity"),
        (plugins({"name": "Nope", "enabled": False}), "no built-in plugin is called Nope"),
        (plugins({"name": "missing:X"}), "No module named 'missing'"),
        (plugins({"name": "third_party:BaseModel"}), "not a subclass of Plugin"),
        (plugins({"name": "third_party:Stillborn"}), "Stillborn failed in setup.*no licence"),
        (plugins({"name": "lucky"}), r"plugins\[0\].settings: number: Field required"),
        (plugins({"name": "NodeAffinity", "settings": {"a": 1}}), "takes no settings"),
        (plugins({"name": "DynamicResources", "enabled": False}), "Leave it enabled"),
        (plugins({"name": "DefaultBinder", "enabled": False}), "no plugin binds"),
        ({"policies": [{"name": "missing:X"}]}, "DevicePolicy missing:X"),
        (
            {
                "profiles": [
                    {},
                    {"schedulerName": "b", "plugins": [{"name": "third_party:Backwards"}]},
                ]
            },
            "same QueueSort",
        ),
    ],
)
def test_a_mistake_is_named(build, content, message):
    with pytest.raises(InputError, match=message):
        build(content)
