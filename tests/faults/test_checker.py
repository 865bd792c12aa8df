"""Each rule of the checker, on the smallest history that breaks it."""

import pytest

from tests.faults import checker
from tests.faults.history import CLAIMS, CONTEXTS, PODS, State, Write
from tests.faults.ledger import DRIVER, Entry

PORT = "n0-port-0"
EXTENDED = {"resource.kubernetes.io/extended-resource-claim": "true"}


def claim(device=PORT, pods=("p",), name="c", **metadata):
    term = {"matchFields": [{"values": ["n0"]}]}
    allocation = {
        "devices": {"results": [{"driver": DRIVER, "device": device}]},
        "nodeSelector": {"nodeSelectorTerms": [term]},
    }
    status = {"allocation": allocation, "reservedFor": [{"uid": pod} for pod in pods]}
    return CLAIMS, name, {"metadata": {"uid": name, **metadata}, "status": status if device else {}}


def pod(node="n0", cpu="1"):
    spec = {
        "nodeName": node,
        "containers": [{"resources": {"requests": {"cpu": cpu}}}],
        "resourceClaims": [{"name": "port-1", "resourceClaimName": "c"}],
    }
    return PODS, "p", {"metadata": {"uid": "p"}, "spec": spec, "status": {}}


def history(*steps):
    return [Write(revision, *step) for revision, step in enumerate(steps, 1)]


def assert_only(found, complaint):
    assert [complaint in each for each in found] == ([True] if complaint else []), found


@pytest.mark.parametrize(
    ("writes", "complaint"),
    [
        (history(claim(), pod(), (PODS, "p", None), claim(None)), ""),
        (history(claim(), claim(name="d")), "allocated twice"),
        (history(claim(None), pod(), claim()), "is not allocated"),
        (history(claim(pods=()), pod()), "is not reserved for it"),
        (history(claim(), pod(), claim(pods=())), "is not reserved for it"),
        (history(claim(), pod("n1")), "is not available"),
        (history(claim(), pod(), claim("n0-port-1")), "lost its allocation while pod p ran"),
        ([Write(1), Write(2), Write(4)], "a gap between revisions 2 and 4"),
    ],
)
def test_history(writes, complaint):
    assert_only(checker.check_history(writes), complaint)


def test_limits():
    writes = history(claim(), claim("n0-port-1", name="d"))
    assert_only(checker.check_history(writes, {"port": 2}), "")
    assert_only(checker.check_history(writes, {"port": 1}), "2 ports are allocated, past the limit")
    state = State()
    for write in history(claim(None), pod("")):
        state.apply(write)
    assert_only(checker.check_at_rest(state, {}, limits={"port": 1}), "waits, and fits")
    assert_only(checker.check_at_rest(state, {}, limits={"port": 0}), "")


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ([("c", [PORT], 0), ("c", [], 3)], ""),
        ([("c", [PORT], 1)], "the ledger does not say so"),
        ([("c", [PORT], 0), ("c", [], 2)], "the ledger does not say so"),
    ],
)
def test_ledger(entries, complaint):
    writes = history(claim(), pod(""), claim(None))
    assert_only(checker.check_ledger(writes, [Entry(*each) for each in entries]), complaint)


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([claim(), pod()], ""),
        ([claim(None), pod("", cpu="5")], ""),
        ([claim(None), pod("")], "pod p waits, and fits on n0"),
        ([claim(), pod("", cpu="5")], "reserved for a pod that does not run"),
        ([claim(), pod(), (CONTEXTS, "p", {"spec": {}})], "the context of pod p is left"),
        ([claim(None, finalizers=[f"{DRIVER}/deletion-protection"])], "finalizer and no"),
        ([claim(None, annotations=EXTENDED)], "made for extended resources, and no pod runs"),
    ],
)
def test_rest(steps, complaint):
    state = State()
    for write in history(*steps):
        state.apply(write)
    assert_only(checker.check_at_rest(state, {}), complaint)


@pytest.mark.parametrize(
    ("held", "late", "complaint"),
    [
        ({"c": [PORT]}, set(), ""),
        ({"c": [PORT, "n0-port-1"]}, set(), "has leaked ['n0-port-1']"),
        ({"c": [PORT], "gone": ["n0-port-1"]}, set(), "has leaked ['n0-port-1']"),
        ({"c": [PORT], "gone": ["n0-port-1"]}, {"n0-port-1"}, ""),
    ],
)
def test_only_what_landed_late_may_wait_for_reconcile(held, late, complaint):
    state = State()
    for write in history(claim(), pod()):
        state.apply(write)
    assert_only(checker.check_at_rest(state, held, late), complaint)


def test_turns():
    assert_only(checker.check_turns("calls", [1, 1, 2]), "")
    assert_only(checker.check_turns("calls", [1, 2, 1]), "1 acted after another had")


def member(name, node, cpu="1", within=False):
    """Of a gang of two. Its claim has its name."""
    _, _, obj = pod(node, cpu)
    annotations = {checker.GANG_SIZE: "2", **({checker.GANG_WITHIN: "rack"} if within else {})}
    labels = {checker.GANG: "g"}
    obj["metadata"] = {"name": name, "uid": name, "labels": labels, "annotations": annotations}
    obj["spec"]["resourceClaims"][0]["resourceClaimName"] = name
    obj["spec"]["schedulerName"] = "dra-scheduler"
    return PODS, name, obj


A, B = claim(pods="a", name="a"), claim("n0-port-1", pods="b", name="b")


@pytest.mark.parametrize(
    ("claims", "complaint"), [([A, B], ""), ([A], "before the claim port-1 of b is allocated")]
)
def test_the_first_binding_of_a_gang(claims, complaint):
    writes = history(member("a", ""), member("b", ""), *claims, member("a", "n0"))
    assert_only(checker.check_history(writes), complaint)


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([A, B, member("a", "n0"), member("b", "n0")], ""),
        ([A, member("a", "n0"), member("b", "")], "is half placed: 1 of 2"),
        ([A, member("a", "n0", within=True), member("b", "n1")], "is in several racks"),
        ([member("a", "", "3"), member("b", "", "3")], "waits, and fits"),
        ([member("a", "", "3", within=True), member("b", "", "3")], ""),
        ([claim(pods=(), name="a"), member("a", "")], "waits, and holds the claim a"),
    ],
)
def test_gangs_at_rest(steps, complaint):
    state = State()
    for write in history(*steps):
        state.apply(write)
    assert_only(checker.check_at_rest(state, {}), complaint)
