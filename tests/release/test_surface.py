"""Today's commands, Python names, routes and description keys keep each release's promises."""

import pytest

from tests.release import golden, surface


@pytest.fixture(scope="module", params=surface.PARTS)
def part(request):
    return request.param, set(surface.PARTS[request.param]())


@pytest.mark.parametrize("release", golden.RELEASES, ids=lambda path: path.name)
def test_nothing_is_removed_or_newly_required(release, part):
    golden.assert_kept(release, *part)


def test_the_first_release_is_among_those_checked():
    assert "1.0" in [release.name for release in golden.RELEASES]
