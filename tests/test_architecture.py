"""The architecture page agrees with the code."""

import re
from pathlib import Path

import pytest

from rvce.client.run.phases import TRANSITIONS

ROOT = Path(__file__).parents[1]
TOPS = ("rvce", "server", "tests")
PAGE = (ROOT / "docs/architecture.md").read_text()


def rows_under(title):
    section = PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line[:2] == "| "]
    return rows[1:]


def test_its_table_of_phases_is_the_one_that_a_run_follows():
    shown = {(phase, event): after for phase, event, after, _ in rows_under("A run")}
    assert shown == TRANSITIONS


@pytest.mark.parametrize("package", ["rvce", "rvce/core", "server/rvce_server"])
def test_its_map_has_every_folder(package):
    folders = {f"`{it.parent.relative_to(ROOT)}`" for it in (ROOT / package).glob("*/__init__.py")}
    assert folders - {"`rvce/core`"} <= {row[0] for row in rows_under("Layout")}


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_every_source_path_in_the_manual_exists(page):
    known = [f"/{path.relative_to(ROOT)}" for top in TOPS for path in (ROOT / top).rglob("*")]
    pattern = r"`((?:rvce|server|tests|core|client|backends)/[\w/.]+)`"
    for path in re.findall(pattern, page.read_text()):
        assert any(each.endswith(f"/{path.rstrip('/')}") for each in known), path
