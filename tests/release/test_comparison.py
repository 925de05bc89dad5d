"""The comparison itself: an addition passes, and a removal, a rename or a new demand fails."""

import enum
import types
from typing import Annotated

import pytest
import typer
from fastapi import FastAPI
from pydantic import create_model

from tests.release import golden, shapes, surface


def command_line(**commands):
    app = typer.Typer(add_completion=False)
    app.callback()(lambda: None)
    for name, function in commands.items():
        app.command(name)(function)
    return surface.command_facts(app)


def module(**names):
    made = types.ModuleType("made")
    vars(made).update(names, __all__=list(names))
    return surface.python_facts([made])


def api(path="/jobs", method="post", **fields):
    body = create_model("Body", **fields)

    def submit(body: body): ...

    app = FastAPI()
    getattr(app, method)(path)(submit)
    return surface.route_facts(app.openapi())


def document(**keys):
    return shapes.keys("doc", keys)


def kind(name, **members):
    return {name: type(name, (), members)}


def states(**members):
    return module(State=enum.Enum("State", members))


def run(file: str = "", quiet: Annotated[bool, typer.Option("--quiet", "-q")] = False): ...
def run_with_more(
    file: str = "", quiet: Annotated[bool, typer.Option("--quiet", "-q")] = False, more: int = 0
): ...
def run_renamed(path: str = "", quiet: Annotated[bool, typer.Option("--quiet", "-q")] = False): ...
def run_without_short(file: str = "", quiet: Annotated[bool, typer.Option("--quiet")] = False): ...
def run_demanding(
    file: Annotated[str, typer.Option()],
    quiet: Annotated[bool, typer.Option("--quiet", "-q")] = False,
): ...


_OPTIONAL, _REQUIRED = (str, ""), (str, ...)

# Each case: the release, today, and one of the breaches that must be found (None: there is none).
CASES = {
    "a new command": (command_line(run=run), command_line(run=run, go=run_demanding), None),
    "a new option": (command_line(run=run), command_line(run=run_with_more), None),
    "a renamed command": (command_line(run=run), command_line(go=run), "gone: rvce run: exists"),
    "a renamed option": (
        command_line(run=run),
        command_line(run=run_renamed),
        "gone: rvce run: --file takes a value",
    ),
    "a lost short flag": (
        command_line(run=run),
        command_line(run=run_without_short),
        "gone: rvce run: -q is a flag",
    ),
    "an option made required": (
        command_line(run=run),
        command_line(run=run_demanding),
        "new: rvce run: requires --file",
    ),
    "a new function": (module(f=lambda a: 0), module(f=lambda a: 0, g=lambda b: 0), None),
    "a new optional parameter": (module(f=lambda a: 0), module(f=lambda a, b=1: 0), None),
    "a parameter made optional": (module(f=lambda a: 0), module(f=lambda a=1: 0), None),
    "a renamed function": (module(f=lambda: 0), module(g=lambda: 0), "gone: made.f: exists"),
    "a renamed parameter": (
        module(f=lambda a: 0),
        module(f=lambda b: 0),
        "gone: made.f: takes a by keyword",
    ),
    "swapped parameters": (
        module(f=lambda a, b: 0),
        module(f=lambda b, a: 0),
        "gone: made.f: takes a at position 1",
    ),
    "a new required parameter": (
        module(f=lambda a: 0),
        module(f=lambda a, b: 0),
        "new: made.f: requires b",
    ),
    "another default": (
        module(f=lambda a=1: 0),
        module(f=lambda a=2: 0),
        "gone: made.f: a defaults to 1",
    ),
    "a renamed method": (
        module(**kind("Job", wait=lambda self: 0)),
        module(**kind("Job", join=lambda self: 0)),
        "gone: made.Job: has wait",
    ),
    "a new parameter of a method that users override": (
        module(**kind("Observer", note=lambda self, text: 0)),
        module(**kind("Observer", note=lambda self, text, more=1: 0)),
        "gone: made.Observer.note: is called with (text)",
    ),
    "a new state": (states(DONE="done"), states(DONE="done", LOST="lost"), None),
    "a respelt state": (
        states(DONE="done"),
        states(DONE="ended"),
        "gone: made.State.DONE: equals 'done'",
    ),
    "a new optional field": (api(file=_OPTIONAL), api(file=_OPTIONAL, more=_OPTIONAL), None),
    "a moved route": (api(), api("/job"), "gone: POST /jobs: exists"),
    "another method": (api(), api(method="put"), "gone: POST /jobs: exists"),
    "a renamed field": (
        api(file=_OPTIONAL),
        api(path_=_OPTIONAL),
        "gone: POST /jobs: body.file takes string",
    ),
    "a field made required": (
        api(file=_OPTIONAL),
        api(file=_REQUIRED),
        "new: POST /jobs: requires body.file",
    ),
    "a new key": (document(id="1"), document(id="2", more=[1]), None),
    "a value where there was null": (document(host=None), document(host="a"), None),
    "a renamed key": (document(id="1"), document(job="1"), "gone: doc: .id is string"),
    "a lost key that was null": (document(host=None), document(), "gone: doc: .host"),
    "another type": (document(id="1"), document(id=1), "gone: doc: .id is string"),
    "a renamed key within a list": (
        document(steps=[{"name": "a"}]),
        document(steps=[{"title": "a"}]),
        "gone: doc: .steps[].name is string",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_would_break_a_caller_fails(case, tmp_path):
    release, today, breach = CASES[case]
    release, today = set(release), set(today)
    assert release != today
    golden.write(tmp_path, "facts", release)
    golden.assert_kept(tmp_path, "facts", release)
    if breach is None:
        golden.assert_kept(tmp_path, "facts", today)
    else:
        with pytest.raises(AssertionError) as failure:
            golden.assert_kept(tmp_path, "facts", today)
        assert breach in str(failure.value).split("\n  ")


def test_an_emptied_golden_file_does_not_pass(tmp_path):
    golden.write(tmp_path, "facts", [])
    with pytest.raises(AssertionError, match="is empty"):
        golden.assert_kept(tmp_path, "facts", ["doc: .id"])
