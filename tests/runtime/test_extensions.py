"""A newcomer's slips in naming and writing an extension are named at start."""

import functools
import re
import sys

import pytest

from dra import Allocator, DevicePolicy
from dra.api.errors import InputError
from dra.node import Driver, NodeServer
from dra.runtime.extensions import load_extension
from dra.scheduler.framework import Plugin


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "mine.py").write_text("from dra import *\nclass Mine(DevicePolicy): pass")
    (tmp_path / "needy.py").write_text("import absent")
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("reference", "remedy"),
    [
        ("mien:Mine", "No module named 'mien'. Give module:Class"),
        ("mine.py:Mine", "such as mine:Mine for a file mine.py"),
        ("./mine.py:Mine", "./mine.py:Mine. Give module:Class"),
        ("mine:", "mine:. Give module:Class"),
        ("mine:Mien", "mine.py has Mine."),
        ("json:Mine", "json/__init__.py has none."),
        ("needy:Mine", "No module named 'absent'. Check that `python -c 'import needy'`"),
    ],
)
def test_a_wrong_reference(folder, reference, remedy):
    with pytest.raises(InputError, match=re.escape(remedy)):
        load_extension(reference, DevicePolicy, "dra.policies")


async def takes_one(self, one):
    pass


async def yields_late(self, request, free):
    yield free


@pytest.fixture
def load(monkeypatch):
    def load(base, **members):
        monkeypatch.setitem(globals(), "Mine", type("Mine", (base,), members))
        monkeypatch.setitem(sys.modules, "slips", sys.modules[__name__])
        return load_extension("slips:Mine", base, "none")

    return load


@pytest.mark.parametrize(
    ("base", "members", "complaint"),
    [
        (
            Allocator,
            {"allocate": takes_one, "deallocate": takes_one},
            r"Mine.allocate does not take .* `async def allocate\(self, claims, node\)`",
        ),
        (DevicePolicy, {"choose": yields_late}, r"must not be async.* `def choose\(self, req"),
        (DevicePolicy, {"configure": {}}, "Mine.configure does not take"),
        (Plugin, {"events": lambda self, extra: ()}, r"`def events\(self\)`"),
        (Plugin, {"pre_enqueue": takes_one}, "Mine.pre_enqueue must not be async"),
    ],
)
def test_a_hook_that_cannot_be_called(load, base, members, complaint):
    with pytest.raises(InputError, match=complaint):
        load(base, **members)


def test_other_ways_to_write_a_hook_pass(load, caplog):
    @functools.wraps(lambda self, state, pod, supplied_by_the_decorator: None)
    def decorated(self, state, pod):
        pass

    load(
        Plugin,
        pre_filter=decorated,
        filter=lambda self, *arguments: None,
        score=staticmethod(lambda a, b, c, more=0: 0),
        bind=lambda self, state, pod, node: None,
        scores=lambda self: None,
        reserved_by=lambda self: None,
    )
    assert not caplog.messages


def test_a_misspelt_hook_gets_a_warning(load, caplog):
    load(Plugin, prefilter=lambda self, state, pod: None)
    [message] = caplog.messages
    assert message.startswith("Mine.prefilter is not a hook. Rename it to pre_filter")


def test_a_node_driver_is_checked_too():
    members = {"name": "mine.example.com", "prepare": takes_one, "unprepare": takes_one}
    with pytest.raises(InputError, match="Mine is a class"):
        NodeServer([type("Mine", (Driver,), members)], node="n1")
    plain = type("Mine", (Driver,), members | {"discover": lambda self: []})
    with pytest.raises(InputError, match=r"not a coroutine.* `async def discover\(self\)`"):
        NodeServer([plain()], node="n1")
