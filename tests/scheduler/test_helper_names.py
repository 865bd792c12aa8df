"""The manual names no internal hook, so a user's plugin may have a helper of the same name."""

import pytest

from tests.scheduler.support import decision_of, node, pod, profile_for

SOURCE = """
from dra.scheduler.framework import Plugin

class Mine(Plugin):
    def {name}(self, node):
        return 100 if node.name == "b" else 0

    def score(self, state, pod, node):
        return self.{name}(node)
"""


@pytest.mark.parametrize(
    "name", ["pack", "extend_placement", "room", "rooms", "let_go", "confirm", "attempt_ended"]
)
def test_a_helper_is_neither_refused_nor_called_as_a_hook(name, tmp_path, monkeypatch, caplog):
    (tmp_path / f"with_{name}.py").write_text(SOURCE.format(name=name))
    monkeypatch.syspath_prepend(tmp_path)
    config = {"profiles": [{"plugins": [{"name": f"with_{name}:Mine"}]}]}
    profile = profile_for([node("a"), node("b"), pod("p")], config=config)
    assert decision_of(profile, pod("p"), 0).node == "b"
    profile.end_attempt(pod("p"))
    assert not caplog.text
