"""The manual's examples are valid, and its tables name every key."""

import re
from pathlib import Path

import pytest

from rvce.client.init import scaffold
from rvce.core.errors import DescriptionError
from rvce.desc import job, remote, syntax

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "description.md").read_text()


def blocks(language, page=REFERENCE):
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", page)
    assert found
    return found


@pytest.mark.parametrize("text", blocks("ini"), ids=lambda text: text[:20])
def test_descriptions(read, folder, text):
    (folder / "runs.csv").write_text(blocks("csv")[0])
    assert read(text).warnings == ()


@pytest.mark.parametrize("text", blocks("ini", (DOCS / "workflows.md").read_text()))
def test_workflows(read, text):
    assert read(text).warnings == ()


def test_config(read, home):
    (home / ".config/rvce").mkdir(parents=True)
    (home / ".config/rvce/config.yaml").write_text(blocks("yaml")[0])
    settings = read("[remote]\nhost = me@login.example.org").remote
    assert read("[remote]\nhost = login.example.org").job.account == "heat42"
    assert (settings.backend, settings.keep_link, settings.retry_for) == ("slurm", 8 * 3600, 3600)


def test_the_error_that_is_shown(read):
    with pytest.raises(DescriptionError) as caught:
        read("[send]\nscr\n[job]\ntime = 30")
    assert f"rvce: {caught.value}\n" == blocks("text")[0]


def test_what_init_is_said_to_write(folder):
    (folder / "Makefile").write_text("heat: src/main.c\n\t$(CC) -o $@ $<\n")
    scaffold.write_description(folder / "job.desc")
    assert [(folder / "job.desc").read_text()] == blocks("ini", (DOCS / "checking.md").read_text())


def test_every_section_and_key_is_in_the_reference():
    assert [name for name in syntax.SECTIONS if f"`[{name}" not in REFERENCE] == []
    assert [key for key in (*job.PARSERS, *remote.PARSERS) if f"`{key}`" not in REFERENCE] == []
