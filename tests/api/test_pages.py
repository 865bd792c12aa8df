import json

import pytest

from dra.api import kinds
from dra.api.convert import V1, V1BETA1, decode_page


def claim(name, request):
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}


FLAT = {"name": "gpu", "deviceClassName": "gpu", "count": 2}
NESTED = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": 2}}


@pytest.mark.parametrize(
    ("version", "items", "read", "unreadable"),
    [
        (V1, [claim("a", NESTED), claim("b", NESTED)], "ab", ""),
        (V1, [claim("a", NESTED) | {"status": None}], "a", ""),
        (V1, [claim("a", NESTED), claim("b", {}), claim("c", NESTED)], "ac", "b"),
        (V1, None, "", ""),
        (V1BETA1, [claim("a", FLAT)], "a", ""),
    ],
)
def test_a_page_gives_every_item_that_can_be_read(version, items, read, unreadable):
    raw = json.dumps({"metadata": {"resourceVersion": "7", "continue": "more"}, "items": items})
    reported = []
    page = decode_page(
        kinds.CLAIM,
        version,
        raw.encode(),
        lambda item, _: reported.append(item["metadata"]["name"]),
    )
    counts = {each.name: each.spec.devices.requests[0].exactly.count for each in page.items}
    assert (counts, reported) == (dict.fromkeys(read, 2), list(unreadable))
    assert (page.metadata.resource_version, page.metadata.continue_) == ("7", "more")
