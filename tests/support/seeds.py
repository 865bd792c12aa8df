import pytest


def seeds(quick, total):
    """Those after the first `quick` are left to `make test-slow`."""
    return [pytest.param(n, marks=[pytest.mark.slow] * (n >= quick)) for n in range(total)]
