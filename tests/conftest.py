import logging

import pytest

from dra.runtime import watchdog


@pytest.fixture(autouse=True)
def _restore_logging():
    """A command that a test runs in this process would leave a handler on a closed stream."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield
    root.handlers[:] = handlers
    root.setLevel(level)


@pytest.fixture(autouse=True)
def _restore_watchdog():
    """A server that a test runs in this process would let a later stuck hook end pytest."""
    yield
    watchdog._may_exit, watchdog._loop = False, None


@pytest.fixture
def cluster(dra_cluster):
    return dra_cluster


@pytest.fixture
def control_plane(dra_control_plane):
    return dra_control_plane
