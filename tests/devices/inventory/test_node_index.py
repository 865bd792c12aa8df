import random

import pytest

from dra.api.selectors import NodeSelector
from dra.devices.inventory.node_index import NodeIndex

VALUES = ["1", "2", "10", "x"]


def random_selector(rng):
    def requirement(keys, operators, values):
        chosen = rng.sample(values, rng.randrange(1, 3))
        return {"key": rng.choice(keys), "operator": rng.choice(operators), "values": chosen}

    operators = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Newer"]
    terms = [
        {
            "matchExpressions": [
                requirement("ab", operators, VALUES) for _ in range(rng.randrange(3))
            ],
            "matchFields": [requirement(["metadata.name"], operators[:2], ["n1", "n2", "gone"])]
            * rng.randrange(2),
        }
        for _ in range(rng.randrange(3))
    ]
    return NodeSelector.model_validate({"nodeSelectorTerms": terms})


@pytest.mark.parametrize("seed", range(5))
def test_masks_agree_with_matching_each_node(seed):
    rng = random.Random(seed)
    index, nodes = NodeIndex(), {}
    for _ in range(400):
        name = f"n{rng.randrange(8)}"
        if rng.random() < 0.3:
            nodes.pop(name, None)
            index.remove(name)
        else:
            nodes[name] = {key: rng.choice(VALUES) for key in rng.sample("ab", rng.randrange(3))}
            index.set(name, nodes[name])
        selector = random_selector(rng)
        expected = {name for name, labels in nodes.items() if selector.matches(name, labels)}
        assert set(index.names(index.select(selector))) == expected
    assert index.all < 1 << 8, "bits are reused"
