"""The pytest plugin. pytest loads it wherever `dra` is installed, so it imports little at first.

Tests are sorted by Kubernetes version, and one shared control plane runs at a time.
"""

from collections.abc import AsyncIterator, Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

from dra.api.errors import InputError
from dra.testing.binaries import NEWEST, VERSIONS, minor

if TYPE_CHECKING:
    from dra.testing import Cluster, ControlPlane

_MARKER = "kubernetes(*versions, since=None, until=None, once=False)"


class _SharedControlPlane:
    """The one control plane that tests share, replaced when they need another version."""

    def __init__(self) -> None:
        self._plane: ControlPlane | None = None
        self._exits = ExitStack()
        self._failures: dict[str, str] = {}

    def get(self, version: str) -> "ControlPlane":
        from dra.testing import ControlPlane

        # A test may have left the API server stopped, and so its objects behind.
        if self._plane and self._plane.version == version and self._plane.running:
            return self._plane
        self.stop()
        if version not in self._failures:
            try:
                self._plane = self._exits.enter_context(ControlPlane(version))
            except InputError as error:
                self._failures[version] = str(error)
            else:
                return self._plane
        pytest.fail(self._failures[version], pytrace=False)

    def stop(self) -> None:
        self._plane = None
        self._exits.close()


_SELECTED = pytest.StashKey[list[str]]()
_PLANE = pytest.StashKey[_SharedControlPlane]()
_CLUSTER = pytest.StashKey["Cluster"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("dra").addoption(
        "--kubernetes",
        default=NEWEST,
        metavar="VERSIONS",
        help=f"Kubernetes versions for dra_cluster: such as 1.30,1.34, or all (default: {NEWEST})",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: the Kubernetes versions that a test runs on")
    option = config.getoption("--kubernetes")
    versions = VERSIONS if option == "all" else {part.strip() for part in option.split(",")}
    try:
        config.stash[_SELECTED] = sorted(versions, key=minor)
    except InputError as error:
        raise pytest.UsageError(f"--kubernetes: {error}") from error
    config.stash[_PLANE] = plane = _SharedControlPlane()
    config.add_cleanup(plane.stop)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "dra_version" in metafunc.fixturenames:
        metafunc.parametrize("dra_version", metafunc.config.stash[_SELECTED], indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    kept: list[pytest.Item] = []
    dropped: list[pytest.Item] = []
    for item in items:
        version = _version(item)
        (kept if version is None or version in _versions_for(item) else dropped).append(item)
    if dropped:
        config.hook.pytest_deselected(items=dropped)
    items[:] = sorted(kept, key=_turn)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    if cluster := item.stash.get(_CLUSTER, None):
        cluster.check()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(
    item: pytest.Item, nextitem: pytest.Item | None
) -> Generator[None, None, None]:
    try:
        yield
    finally:
        if _CLUSTER in item.stash:
            del item.stash[_CLUSTER]
        if nextitem is None or _turn(nextitem) != _turn(item):
            item.config.stash[_PLANE].stop()


@pytest.fixture
def dra_version(request: pytest.FixtureRequest) -> str:
    """Each selected Kubernetes version in turn, such as "1.34"."""
    return str(request.param)


@pytest.fixture
def dra_control_plane(request: pytest.FixtureRequest, dra_version: str) -> "ControlPlane":
    """The control plane that the tests of one version share."""
    return request.config.stash[_PLANE].get(dra_version)


try:
    import pytest_asyncio
except ImportError:

    @pytest.fixture(name="dra_cluster")
    def _without_asyncio() -> None:
        pytest.fail("dra_cluster needs pytest-asyncio: pip install pytest-asyncio", pytrace=False)

else:

    @pytest_asyncio.fixture(loop_scope="function")
    async def dra_cluster(
        request: pytest.FixtureRequest, dra_control_plane: "ControlPlane"
    ) -> AsyncIterator["Cluster"]:
        """A `Cluster`: a fresh namespace on a real control plane, cleaned up after the test."""
        from dra.testing import Cluster

        async with Cluster(dra_control_plane) as cluster:
            request.node.stash[_CLUSTER] = cluster
            yield cluster


def _version(item: pytest.Item) -> str | None:
    call = getattr(item, "callspec", None)
    return call.params.get("dra_version") if call else None


def _turn(item: pytest.Item) -> int:
    """Tests that need no shared plane come first, then those of each version."""
    version = _version(item)
    shares = "dra_control_plane" in getattr(item, "fixturenames", ())
    return minor(version) if version and shares else 0


def _versions_for(item: pytest.Item) -> list[str]:
    versions, once = item.config.stash[_SELECTED], False
    for marker in item.iter_markers("kubernetes"):
        if unknown := marker.kwargs.keys() - {"since", "until", "once"}:
            raise pytest.UsageError(f"{item.nodeid}: {min(unknown)!r} is not in {_MARKER}")
        since, until = marker.kwargs.get("since"), marker.kwargs.get("until")
        try:
            named = [minor(version) for version in marker.args]
            span = range(minor(since) if since else 0, minor(until) + 1 if until else 1000)
        except InputError as error:
            raise pytest.UsageError(f"{item.nodeid}: {error}") from error
        versions = [v for v in versions if minor(v) in span and (not named or minor(v) in named)]
        once = once or marker.kwargs.get("once", False)
    return versions[-1:] if once else versions
