"""The manual's links lead somewhere, and its commands and descriptions are real."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from rvce.cli.app import build_app
from rvce.desc import load

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def description_in(page):
    return re.search(r"```ini\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_exist(page):
    text, root = page.read_text(), typer.main.get_command(build_app())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for line in re.findall(r"`rvce ([a-z][^`]*)`", text):
        command, words = root, shlex.split(line.partition(" -- ")[0])
        while hasattr(command, "commands") and words and re.fullmatch("[a-z]+", words[0]):
            command = command.commands[words.pop(0)]
        options = {"--help", "--"} | {name for param in command.params for name in param.opts}
        if not hasattr(command, "commands"):
            assert {word for word in words if word.startswith("--")} <= options, line


def test_help_has_the_daily_commands_first_and_keeps_words_in_brackets(box):
    listed = re.findall(r"^│ ([a-z]+) ", box.rvce("--help").stdout, re.MULTILINE)
    assert listed[:5] == ["run", "status", "logs", "resume", "fetch"]
    assert sorted(listed) == sorted(typer.main.get_command(build_app()).commands)
    assert "Override a [job] key." in box.rvce("run", "--help").stdout


def test_the_readmes_description_is_valid(tmp_path):
    description = load.load_text(description_in("README.md"), tmp_path, check_paths=False)
    assert description.job.resources.ranks == 8


def test_the_description_for_rsync_users_runs(box):
    box.describe(description_in("docs/migrating.md").replace("host = big", "host = local"))
    box.write("src/Makefile", "sim:\n\techo 'echo simulated' > sim; chmod +x sim\n")
    box.rvce("run")
    assert (box.work / "out.txt").read_text() == "simulated\n"
