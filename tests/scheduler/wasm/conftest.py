import pytest

from tests.scheduler.wasm.support import Stage


@pytest.fixture
def stage(cluster, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("dra.scheduler.live.executor._BRIEF_WAIT", 0.2)
    return Stage(cluster, tmp_path, caplog)
