"""Gang annotations where they have no effect."""

import pytest

from tests.cli.test_gangs import SIZE, job, racks
from tests.support.commands import dra, write


@pytest.mark.parametrize("on_the_job", [True, False])
def test_annotations_on_the_workload_itself_are_noted(on_the_job, tmp_path):
    size = {"annotations": {SIZE: "2"}}
    workload = job({} if on_the_job else size, 2)
    workload["metadata"] |= size if on_the_job else {}
    result = dra("plan", "-f", write(tmp_path, *racks(r1=2), workload))
    assert ("only on a pod template" in result.err) == on_the_job
