"""How the benchmark counts the victims that were evicted in vain."""

from benchmarks.victims import Evicted, shares


def test_a_victim_whose_devices_go_to_a_more_urgent_pod_was_not_evicted_in_vain():
    victims = {
        "used": Evicted("high", "a", 5),
        "used by another": Evicted("middle", "b", 5),
        "replaced by a peer": Evicted("middle", "c", 0.5),
        "left idle": Evicted("middle", "d", 5),
    }
    priorities = dict.fromkeys([*victims, "peer"], 0) | {"middle": 5, "high": 9, "other": 9}
    holders = [
        ["used", "high"],
        ["used", "peer"],
        ["used by another", "never bound", "other"],
        ["replaced by a peer", "peer", "middle"],
        ["left idle"],
    ]
    assert shares(victims, {"high": "a", "middle": "c"}, priorities, holders) == {
        "pods bound": 2,
        "victims": 4,
        "% in vain": 50,
        "% for a pod bound elsewhere": 50,
        "% within 1 s of their binding": 25,
    }
