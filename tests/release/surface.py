"""The facts that need no job to run: commands, Python names, HTTP routes and description keys."""

import contextlib
import enum
import importlib
import inspect
import itertools
import shutil
import typing
from pathlib import Path

import typer

import rvce
from rvce.cli.app import build_app
from tests.release import shapes
from tests.support.box import Box
from tests.support.web import Ui

INPUTS = Path(__file__).with_name("inputs")

_MODULES = ("rvce", "rvce.drmaa", "rvce.link.transport")
# docs/python.md says that what it does not list is internal.
_INTERNAL = {
    "rvce.Description": {"remote", "mkdir", "send", "ignore", "job", "overrides"},
    "rvce.DiskFullError": {"needed"},
    "rvce.Job": {"remote"},
    "rvce.JobStatus": {"summary", "tally", "exit_status"},
    "rvce.Observer": {"may_skip_output"},
    "rvce.Remote": {"folder", "settings"},
    "rvce.State": {"waiting", "started"},
}
_MADE_BY_RVCE = {
    "Description",
    "HostJobs",
    "Job",
    "JobStatus",
    "Outcome",
    "Remote",
    "StepStatus",
    "User",
}
_WRITTEN_BY_USERS = {"Connection", "Observer", "Pipe"}
_NAMES_THE_VERSION = {"drmsInfo", "drmaaImplementation"}
# Documented in JSON, though their classes have no public name.
_FURTHER_KINDS = {"protocol", "format", "limit"}


def commands():
    return command_facts(build_app())


def command_facts(app):
    for name, command, params in command_tree(app):
        yield f"{name}: exists"
        arguments = [param for param in params if param.param_type_name == "argument"]
        for position, argument in enumerate(arguments, 1):
            yield f"{name}: argument {position} is accepted"
            yield from _value_facts(name, f"argument {position}", argument)
        for option in (param for param in params if param not in arguments):
            for spelling in option.opts + option.secondary_opts:
                yield f"{name}: {spelling} {'is a flag' if option.is_flag else 'takes a value'}"
            for one, other in itertools.combinations(sorted(option.opts, reverse=True), 2):
                yield f"{name}: {one} is the same as {other}"
            for one, other in itertools.product(option.secondary_opts, option.opts):
                yield f"{name}: {one} is the opposite of {other}"
            for spelling in option.opts:
                yield from _value_facts(name, spelling, option)
        if hasattr(command, "commands") and not command.invoke_without_command:
            yield f"{name}: requires a subcommand"


def command_tree(app):
    """Each command's full name, itself, and its parameters, hidden ones too."""

    def walk(name, command, parent):
        context = typer.Context(command, parent, **command.context_settings)
        yield name, command, command.get_params(context)
        for word, each in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}", each, context)

    return walk("rvce", typer.main.get_command(app), None)


def _value_facts(command, name, param):
    if param.required:
        yield f"{command}: requires {name}"
    if param.multiple or param.nargs == -1:
        yield f"{command}: {name} may be repeated"
    for choice in _choices(param.type_descriptor.annotation):
        yield f"{command}: {name} may be {choice}"


def _choices(annotation):
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for each in typing.get_args(annotation) for choice in _choices(each)]


def python():
    modules = [importlib.import_module(name) for name in _MODULES]
    yield from python_facts(modules)
    yield f"rvce.__version__: is a {type(rvce.__version__).__name__}"
    classes = [rvce.RvceError]
    for each in classes:
        classes += each.__subclasses__()
        if each.kind in _FURTHER_KINDS:
            yield f"error kind {each.kind}: exits with {each.exit_code}"


def python_facts(modules):
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in module.__all__
    }
    for name, value in public.items():
        yield f"{name}: exists"
        if inspect.isclass(value):
            yield from _class_facts(name, value, public)
        elif inspect.isfunction(value):
            yield from _call_facts(name, _parameters(value))
        elif isinstance(value, str | int):
            yield f"{name}: equals {value!r}"


def _class_facts(name, cls, public):
    short = name.rpartition(".")[2]
    for other, base in public.items():
        if other != name and any(base is each for each in cls.__mro__):
            yield f"{name}: is a {other}"
    foreign = [base for base in cls.__mro__ if base.__module__ in ("builtins", "enum")]
    for base in foreign:
        if base.__name__ not in ("object", "BaseException", "ReprEnum", "StrEnum"):
            yield f"{name}: is a {base.__name__}"

    members = set(dir(cls)).union(*map(inspect.get_annotations, cls.__mro__))
    if isinstance(cls, enum.EnumType):
        members = set(vars(cls)) - set(cls.__members__)
        for word, member in cls.__members__.items():
            yield f"{name}.{word}: equals {member.value!r}"
    elif issubclass(cls, BaseException):
        members |= set(vars(cls("a message")))
    elif short not in _MADE_BY_RVCE | _WRITTEN_BY_USERS:
        yield from _call_facts(name, _parameters(cls))
    members -= {each for base in foreign for each in dir(base)} | _INTERNAL.get(name, set())

    fields = getattr(cls, "__dataclass_fields__", {})
    for word in members:
        if word.startswith("_") and word not in ("__enter__", "__exit__"):
            continue
        yield f"{name}: has {word}"
        value = getattr(cls, word, None)
        if inspect.isroutine(value) and not word.startswith("_"):
            plain = inspect.isfunction(inspect.getattr_static(cls, word))
            parameters = _parameters(value)[plain:]
            if not plain:
                yield f"{name}.{word}: may be called on the class"
            if short in _WRITTEN_BY_USERS:
                # rvce is the caller here, so even an optional parameter would break an override.
                yield f"{name}.{word}: is called with ({', '.join(p.name for p in parameters)})"
                if typing.Protocol in cls.__bases__:
                    yield f"{name}: requires {word}"
            else:
                yield from _call_facts(f"{name}.{word}", parameters)
        elif isinstance(value, str | int | tuple) and (word.isupper() or word not in fields):
            yield from [f"{name}.{word}: equals {_literal(value)}"] * (
                word not in _NAMES_THE_VERSION
            )


def _parameters(function):
    return list(inspect.signature(function).parameters.values())


def _call_facts(name, parameters):
    yield f"{name}: may be called"
    for position, each in enumerate(parameters, 1):
        if each.name.startswith("_"):
            continue
        if each.kind is each.VAR_POSITIONAL:
            yield f"{name}: takes any number of arguments from position {position}"
        elif each.kind is each.VAR_KEYWORD:
            yield f"{name}: takes any keyword"
        else:
            if each.kind is not each.KEYWORD_ONLY:
                yield f"{name}: takes {each.name} at position {position}"
            if each.kind is not each.POSITIONAL_ONLY:
                yield f"{name}: takes {each.name} by keyword"
            if each.default is each.empty:
                yield f"{name}: requires {each.name}"
            elif isinstance(each.default, str | int | float | tuple | Path | None):
                yield f"{name}: {each.name} defaults to {_literal(each.default)}"


def _literal(value):
    """With no class's name in it, since that may be private."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, Path):
        value = str(value)
    return repr(tuple(value) if isinstance(value, tuple) else value)


def routes():
    return route_facts(openapi())


def openapi():
    with contextlib.closing(Box()) as box:
        box.describe("[run]\ntrue\n")
        with Ui(box) as ui:
            return ui.client().get("/openapi.json").json()


def route_facts(document):
    schemas = document.get("components", {}).get("schemas", {})
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield f"{route}: exists"
            for parameter in operation.get("parameters", ()):
                name = f"{parameter['in']} {parameter['name']}"
                if parameter.get("required"):
                    yield f"{route}: requires {name}"
                yield from _schema_facts(route, name, parameter["schema"], schemas)
            if body := operation.get("requestBody"):
                if body.get("required"):
                    yield f"{route}: requires body"
                schema = body["content"]["application/json"]["schema"]
                yield from _schema_facts(route, "body", schema, schemas)
            for status in operation["responses"]:
                if status.startswith("2"):
                    yield f"{route}: answers {status}"


def _schema_facts(route, name, schema, schemas):
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]] | schema
    if schema.get("type") not in (None, "null"):
        yield f"{route}: {name} takes {schema['type']}"
    if schema.get("default") not in (None, "", [], {}):
        yield f"{route}: {name} defaults to {schema['default']}"
    for choice in schema.get("enum", ()):
        yield f"{route}: {name} may be {choice}"
    for key in schema.get("required", ()):
        yield f"{route}: requires {name}.{key}"
    inner = [(name, each) for each in schema.get("anyOf", ())]
    inner += [(f"{name}.{key}", each) for key, each in schema.get("properties", {}).items()]
    inner += [(f"{name}[]", schema["items"])] if "items" in schema else []
    for path, each in inner:
        yield from _schema_facts(route, path, each, schemas)


def descriptions():
    """What `rvce check` makes of descriptions that between them use every section and key."""
    with contextlib.closing(Box()) as box:
        shutil.copytree(INPUTS, box.work, dirs_exist_ok=True)
        settings = box.home / ".config" / "rvce"
        settings.mkdir(parents=True)
        shutil.copy(INPUTS / "config.yaml", settings)
        for path in sorted(INPUTS.glob("*.desc")):
            yield from shapes.values(path.name, box.json("check", path.name) | {"warnings": []})


PARTS = {"commands": commands, "python": python, "routes": routes, "descriptions": descriptions}
