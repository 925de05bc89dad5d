"""Dataclasses to JSON and back, checked against their annotations.

Messages and stored records all go through here. Fields at their default are left out and unknown
fields are ignored, so a record can grow, but a stored field's default must never change.
Fields may be str, int, float, bool, short bytes, enums, dataclasses, `tuple[...]`, `list[X]`,
`dict[str, X]`, or `X | None` at the top level. A field named `blob` holds bulk bytes, and is left
to the frame or journal, which carry it raw.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import functools
import json
import sys
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, get_args, get_origin

from rvce.core.errors import FormatError

T = TypeVar("T")


if TYPE_CHECKING:
    from typing import dataclass_transform
else:  # Python 3.9 lacks it, and only type checkers need it

    def dataclass_transform(**_):
        return lambda cls: cls


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Frozen:
    """Makes each subclass a frozen dataclass.

    They all share these methods, since compiling six for each took a quarter of a command's start.
    """

    _FIELDS: ClassVar[tuple[dataclasses.Field[Any], ...]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works out a signature for it
        dataclass: Any = dataclasses.dataclass(cls, init=False, repr=False, eq=False)
        cls._FIELDS = dataclasses.fields(dataclass)

    def __init__(self, *args: object, **named: object) -> None:
        values = vars(self)
        for field, value in zip(self._FIELDS, args):
            values[field.name] = value
        for field in self._FIELDS[len(args) :]:
            value = named.pop(field.name, field.default)
            if value is dataclasses.MISSING:
                if field.default_factory is dataclasses.MISSING:
                    raise TypeError(f"{field.name} is missing")
                value = field.default_factory()
            values[field.name] = value
        if named or len(args) > len(values):
            raise TypeError("too many values")
        if hasattr(self, "__post_init__"):
            self.__post_init__()

    def _values(self) -> tuple[object, ...]:
        return tuple([getattr(self, field.name) for field in self._FIELDS if field.compare])

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        fields = (f"{it.name}={getattr(self, it.name)!r}" for it in self._FIELDS if it.repr)
        return f"{type(self).__name__}({', '.join(fields)})"

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(name)


class Record(Frozen):
    """What a journal holds: `class Note(Record, kind="note")`. The kind is its name on disk."""

    KIND: ClassVar[str]

    def __init_subclass__(cls, kind: str = "", **rest: int) -> None:
        cls.KIND = kind
        super().__init_subclass__(**rest)


class Message(Frozen):
    """What crosses the link: `class Ask(Message, code=0x0401)`. The high byte is its area."""

    CODE: ClassVar[int]
    NAMES: ClassVar[dict[int, str]] = {}  # of every message that has been imported, by code

    def __init_subclass__(cls, code: int) -> None:
        cls.CODE, cls.NAMES[code] = code, cls.__name__
        super().__init_subclass__()


def dumps(value: object) -> bytes:
    """One line of JSON."""
    return json.dumps(to_plain(value), separators=(",", ":")).encode()


def loads(cls: type[T], data: bytes, blob: bytes = b"") -> T:
    try:
        record: T = _build(cls, json.loads(data), blob)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise FormatError(f"not a {cls.__name__} record: {error}") from None
    return record


def to_plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, (list, tuple)):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    return {
        name: to_plain(getattr(value, name))
        for name, (_, _, default) in _fields(value.__class__).items()
        if getattr(value, name) != default
    }


def _build(hint: Any, plain: Any, blob: bytes = b"") -> Any:
    if hint is type(plain):
        return plain
    origin, inner = get_origin(hint), get_args(hint)
    if origin is dict:
        return {key: _build(inner[1], item) for key, item in _expect(dict, plain).items()}
    if origin is tuple and inner[-1] is not ...:
        if len(_expect(list, plain)) != len(inner):
            raise ValueError(f"expected {len(inner)} items")
        return tuple(map(_build, inner, plain))
    if origin:
        return origin(_build(inner[0], item) for item in _expect(list, plain))
    if hint is float:
        return float(_expect(int, plain))
    if hint is bytes:
        return base64.b64decode(_expect(str, plain), validate=True)
    if issubclass(hint, enum.Enum):
        return hint(plain)
    if not hasattr(hint, "__dataclass_fields__"):
        return _expect(hint, plain)
    values: dict[str, Any] = {"blob": blob} if blob else {}
    _expect(dict, plain)
    for name, (kind, optional, _) in _fields(hint).items():
        if name in plain:
            values[name] = None if optional and plain[name] is None else _build(kind, plain[name])
    return hint(**values)


def _expect(kind: type[T], plain: object) -> T:
    if type(plain) is not kind:
        raise TypeError(f"expected {kind.__name__}, not {type(plain).__name__}")
    return plain


@functools.cache
def _fields(cls: Any) -> dict[str, tuple[Any, bool, object]]:
    """Each field's type, whether it may be None, and its default."""
    found = {}
    for field in dataclasses.fields(cls):
        # Python 3.9 cannot evaluate `X | None`, which rules out typing.get_type_hints.
        hint, optional = field.type, False
        if isinstance(hint, str):
            optional = hint.endswith(" | None")
            hint = eval(hint.removesuffix(" | None"), vars(sys.modules[cls.__module__]))
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        if field.name != "blob":
            found[field.name] = (hint, optional, default)
    return found
