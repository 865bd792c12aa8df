"""The examples in the manual."""

import re
from pathlib import Path

import yaml

from tests.scheduler.support import decision_of, node, pod, profile_for

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_plugin(tmp_path, monkeypatch):
    (tmp_path / "maintenance.py").write_text(example("plugins.md", "python"))
    monkeypatch.syspath_prepend(tmp_path)
    nodes = [node(stage, {"example.com/repair": stage}) for stage in ("due", "plain", "done")]
    config = yaml.safe_load(example("plugins.md", "yaml"))
    decision = decision_of(profile_for([*nodes, pod("p")], config=config), pod("p"), 0)
    assert (decision.node, decision.nodes_by_reason()) == (
        "done",
        {"node(s) were due for service": 1},
    )


def test_the_config_file():
    config = yaml.safe_load(example("configuration.md", "yaml"))
    assert decision_of(profile_for([node("n"), pod("p")], config=config), pod("p"), 0).node == "n"
