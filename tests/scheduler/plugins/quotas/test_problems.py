"""A broken quota says so, lifts no limit, and stops no other team."""

import pytest

from dra.api.errors import InputError
from dra.testing import shapes
from tests.scheduler.plugins.quotas.teams import Teams, ask, device_class, entry, quota, whole
from tests.scheduler.support import GPU
from tests.support.documents import loaded


@pytest.mark.parametrize(
    ("fields", "reason", "words"),
    [
        ({"selectors": shapes.selectors("device.")}, "InvalidEntry", "selectors[0], which is inv"),
        ({"selectors": [{}]}, "InvalidEntry", "no cel expression"),
        ({"deviceClassName": "gone"}, "InvalidEntry", "class gone does not exist"),
        ({"deviceClassName": "broken"}, "InvalidEntry", "selectors[0] of class broken"),
        ({"guaranteed": 2}, "InvalidEntry", "guarantees more than its limit"),
        (
            {"selectors": shapes.selectors(f'device.attributes["{GPU}"].modle == "h100"')},
            "SelectorFails",
            "modle",
        ),
    ],
)
def test_a_broken_entry_still_limits_its_own_team_only(fields, reason, words):
    teams = Teams(quota("a", entry(limit=1, **fields)), quota("b", entry(limit=9)), n=whole(4))
    teams.put(device_class("broken", "1 +"))
    [problem] = teams.snapshot.quotas.problems()
    assert (problem.quota, problem.reason) == ("a", reason)
    assert words in problem.message
    teams.run("a")
    assert not teams.attempt("a", ask()).node
    teams.run("b", 3)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"spec": {"devices": []}}, "spec.namespaces"),
        ({"spec": {"namespaces": ["a"], "device": []}}, "spec.devices"),
        (quota("a", entry(limit=True)), "limit"),
        (quota("a", entry(guaranteed=-1)), "guaranteed"),
        (quota("a", *[entry()] * 33), "spec.devices"),
    ],
)
def test_a_file_that_the_api_server_would_refuse_is_refused(changes, field):
    with pytest.raises(InputError, match=field):
        loaded(quota("a") | changes)


def test_a_misspelt_limit_allows_nothing():
    teams = Teams(quota("a", entry(limits=3)), n=whole(4))
    assert "spec.devices[0].limits" in teams.snapshot.quotas.problems()[0].message
    assert not teams.attempt("a", ask()).node


def test_a_class_that_comes_later_mends_the_quota():
    teams = Teams(quota("a", entry(deviceClassName="nic", limit=0)), n=whole(1))
    assert not teams.attempt("a", ask()).node
    teams.put(device_class("nic", 'device.driver == "nic"'))
    assert teams.problems() == []
    teams.run("a")


def test_a_namespace_in_two_quotas_is_held_to_both():
    both = quota("a", entry(limit=3)), quota("b", entry(limit=1), namespaces=["a", "b"])
    teams = Teams(*both, n=whole(4))
    assert teams.problems() == [("a", "NamespaceInTwoQuotas"), ("b", "NamespaceInTwoQuotas")]
    teams.run("a")
    assert "b uses 1 of its limit of 1 gpu" in teams.attempt("a", ask()).reason


@pytest.mark.parametrize(
    ("a", "b", "told"),
    [
        ({"h100": 2}, {"h100": 2}, ""),
        ({"h100": 3}, {"h100": 2}, "ab"),
        ({"h100": 3}, {"a100": 3}, "b"),
        ({"h100": 4}, {"gpu": 3}, "b"),
        ({"h100": 2, "a100": 2}, {"gpu": 3}, "b"),
        ({"h100": 4, "gpu": 5}, {"a100": 1}, ""),
        ({"b100": 1}, {"gpu": 6}, "a"),
    ],
)
def test_guarantees_beyond_the_devices_that_exist(a, b, told):
    quotas = (
        quota(team, *(entry(name, guaranteed=n) for name, n in own.items()))
        for team, own in (("a", a), ("b", b))
    )
    teams = Teams(*quotas, n1=whole(4), n2=whole(2, "a100"))
    assert teams.problems() == [(team, "GuaranteesExceedDevices") for team in told]
