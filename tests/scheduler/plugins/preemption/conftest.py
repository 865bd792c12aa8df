import pytest

from tests.scheduler.plugins.preemption.stage import Stage


@pytest.fixture
def stage(cluster):
    return Stage(cluster)
