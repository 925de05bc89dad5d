"""Today's JSON documents have every key that each release's had, with the same type."""

import pytest

from rvce.cli.app import build_app
from tests.release import golden, scenario, surface


@pytest.fixture(scope="module")
def story():
    return scenario.play()


@pytest.mark.parametrize("name", ["documents", "replies", "dashboard"])
@pytest.mark.parametrize("release", golden.RELEASES, ids=lambda path: path.name)
def test_no_key_is_removed_or_changes_type(story, release, name):
    golden.assert_kept(release, name, story.files[name])


def test_the_scenario_runs_every_command_that_prints_json(story):
    tree = surface.command_tree(build_app())
    printing = {name for name, _, params in tree if any("--json" in it.opts for it in params)}
    assert printing == story.commands


def test_the_scenario_asks_every_route(story):
    paths = surface.openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert routes
    assert routes - story.routes == set()
