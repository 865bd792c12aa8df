from itertools import combinations

import pytest

from dra.devices.cel.semver import Semver


def test_versions_are_ordered_by_precedence():
    texts = "0.9.9 0.10.0 2.0.0-2 2.0.0-10 2.0.0-1a 2.0.0-rc 2.0.0-rc.3 2.0.0-rc.x 2.0.0 2.0.1"
    for earlier, later in combinations(map(Semver.parse, texts.split()), 2):
        assert earlier < later
        assert later > earlier
        assert earlier != later


def test_build_metadata_is_shown_but_never_compared():
    built = Semver.parse("1.2.3-rc.1+linux.007")
    assert str(built) == "1.2.3-rc.1+linux.007"
    assert len({built, Semver.parse("1.2.3-rc.1")}) == 1


@pytest.mark.parametrize(
    "text",
    ["", "1.2", "v1.2.3", "1.02.3", "1.2.3-", "1.2.3-01", "1.2.3+", "1.2.3\n", f"{2**64}.0.0"],
)
def test_the_strict_form_refuses(text):
    with pytest.raises(ValueError, match="version"):
        Semver.parse(text)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [("v1", "1.0.0"), ("535.054.03", "535.54.3"), ("1.00", "1.0.0"), ("1.2.00-rc", "1.2.0-rc")],
)
def test_the_loose_form_is_normalised(text, meaning):
    assert str(Semver.parse_loosely(text)) == meaning


def test_a_short_version_has_no_prerelease():
    with pytest.raises(ValueError, match="version"):
        Semver.parse_loosely("1.2-rc")
