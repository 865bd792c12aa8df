"""What an allocator may return."""

import pytest

from dra import Allocation, Claim, Node, Request
from dra.api import cluster
from dra.api.claims import ResourceClaim
from dra.controller import results
from dra.controller.names import is_subdomain
from dra.node.claims import view

NODE = Node("n1", {"rack": "a"})
CLAIM = Claim("uid", "default", "c", (Request("gpu", 2),))
TWO = {"gpu": ["a", "b"]}


def convert(returned, node=NODE):
    return results.to_results("d.example.com", [CLAIM], node, returned)


@pytest.mark.parametrize(
    ("returned", "complaint"),
    [
        (None, "None, not a list"),
        (Allocation(TWO), "an unusable Allocation, not a list"),
        ([TWO], "not a list with one Allocation"),
        ([], "0 allocations for 1 claims"),
        ([Allocation(["a", "b"])], "keys are not the requests of c"),
        ([Allocation({"cpu": ["a", "b"]})], r"requests of c, \['gpu'\]"),
        ([Allocation({"gpu": "ab"})], "an unusable str for request gpu"),
        ([Allocation({"gpu": [0, 1]})], "not a list of names"),
        ([Allocation({"gpu": ["a"]})], "1 devices for request gpu, which asks for 2"),
        ([Allocation({"gpu": ["a", "a"]})], "the device a twice"),
        ([Allocation({"gpu": ["a", ""]})], "the device name ''"),
        ([Allocation({"gpu": ["a", "b\n"]})], "the device name"),
        ([Allocation({"gpu": ["a", "b" * 254]})], "the device name"),
        ([Allocation({"gpu": ["<" * 253, ">" * 253]}, "x" * 8000)], "too large together"),
        ([Allocation(TWO, {1, 2})], "not JSON"),
        ([Allocation(TWO, float("nan"))], "not JSON"),
        ([Allocation(TWO, "x" * 8191)], "8193 bytes of `data`"),
        ([Allocation(TWO, "<" * 2000)], "12002 bytes of `data`"),
        ([Allocation(TWO, available_on="n1")], "neither valid node labels"),
        ([Allocation(TWO, available_on=[])], "neither valid node labels"),
        ([Allocation(TWO, available_on=["n1", "N 2"])], "neither valid node labels"),
        ([Allocation(TWO, available_on={"rack": 1})], "neither valid node labels"),
        ([Allocation(TWO, available_on={"/rack": "a"})], "neither valid node labels"),
        ([Allocation(TWO, available_on={"rack": "b"})], "leaves out the selected node n1"),
        ([Allocation(TWO, shareable="no")], "neither True nor False"),
    ],
)
def test_nonsense_is_named(returned, complaint):
    with pytest.raises(results.InvalidResult, match=complaint):
        convert(returned)


@pytest.mark.parametrize("where", [{}, {"rack": "a"}, ["n1"], ["n2", "n1"]])
def test_an_allocation_comes_back_as_it_was_given(where):
    allocation = Allocation(TWO, {"port": [1, None]}, where, shareable=False)
    assert results.to_allocation(convert([allocation])[0]) == allocation


@pytest.mark.parametrize(
    "names",
    [
        ["GPU-8f3a", "gpu-8f3a"],
        ["rack-a/accel_0", "rack-a/accel.0"],
        ["0000:3b:00.0", "/dev/ttyUSB0"],
        ["座席", "Seat 1"],
        ["x" * 253, "x" * 64],
    ],
)
def test_any_device_name_is_stored_as_a_label_and_comes_back_as_given(names):
    (result,) = convert([Allocation({"gpu": names})], None)
    labels = {each.device for each in result.devices.results}
    assert len(labels) == 2
    assert all(is_subdomain(label, 63) and "." not in label for label in labels)
    assert results.to_allocation(result).devices == {"gpu": names}
    claim = ResourceClaim(metadata={"uid": "u"}, status={"allocation": result})
    (request,) = view(claim, "u", "d.example.com", cluster.Node()).requests
    assert [device.name for device in request.devices] == names


@pytest.mark.parametrize(("node", "where"), [(NODE, ["n1"]), (None, {})])
def test_by_default_it_is_available_on_the_selected_node(node, where):
    assert results.to_allocation(convert([Allocation(TWO)], node)[0]).available_on == where


def test_reasons_are_printable_bounded_and_about_the_nodes_asked():
    nodes = [Node(name) for name in "abc"]
    reasons = results.to_reasons(nodes, {"a": "\x1b[2J" + "x" * 500, "b": "", "z": "full"})
    assert (reasons["a"][:7], len(reasons["a"])) == ("\\x1b[2J", 200)
    assert reasons.keys() == {"a", "b"}
    assert reasons["b"] == "the driver gave no reason"


@pytest.mark.parametrize("returned", [None, ["n1"], {NODE: "full"}, {"n1": True}])
def test_reasons_must_be_text_by_node_name(returned):
    with pytest.raises(results.InvalidResult, match="not a dict from node names to reasons"):
        results.to_reasons([NODE], returned)


def test_room_is_made_only_from_candidates():
    assert results.to_room([NODE], [CLAIM], {"n1": [CLAIM, CLAIM], "n9": []}) == {"n1": ("uid",)}
    with pytest.raises(results.InvalidResult, match="not among the candidates"):
        results.to_room([NODE], [], {"n1": [CLAIM]})
    with pytest.raises(results.InvalidResult, match="lists of claims"):
        results.to_room([NODE], [CLAIM], {"n1": ["uid"]})
