from itertools import count

import pytest

from dra.kube import ApiError, Conflict, NotFound
from dra.kube.conflicts import MOST_CONFLICTS, retry_on_conflict


async def versions_tried(*errors):
    tried, versions, failures = [], count(1), iter(errors)

    async def write(version):
        tried.append(version)
        if error := next(failures, None):
            raise error
        return tried

    async def reread():
        return next(versions)

    return await retry_on_conflict(write, 0, reread)


async def test_each_try_has_the_object_as_it_was_read_again():
    assert await versions_tried() == [0]
    assert await versions_tried(Conflict(409, ""), NotFound(404, "")) == [0, 1, 2]


async def test_an_object_that_keeps_changing_ends_the_tries():
    conflicts = [Conflict(409, "changed")] * MOST_CONFLICTS
    assert len(await versions_tried(*conflicts[1:])) == MOST_CONFLICTS
    with pytest.raises(Conflict, match="changed"):
        await versions_tried(*conflicts)


async def test_other_errors_are_not_retried():
    with pytest.raises(ApiError, match="forbidden"):
        await versions_tried(ApiError(403, "forbidden"))
