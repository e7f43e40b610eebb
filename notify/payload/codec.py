"""The payload codec turns values into JSON and back. What JSON lacks becomes an object whose "$" names its kind."""

import base64
import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from types import MemberDescriptorType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr

from notify._util.objects import Storable, fields_of, resolved
from notify.errors import PayloadError, UnknownClass
from notify.orm.base import Key, Orm
from notify.payload.classes import any_other_names, find, has_other_names, lasting_name, name_combinations, path_of
from notify.payload.fields import fit_model, fit_named_tuple, shape_of


class Scalar(NamedTuple):
    """A scalar says how one type that JSON lacks is stored and loaded."""

    tag: str
    type: type
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _dump_zoned(value: datetime | time) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold]


def _load_zoned(cls: type[datetime] | type[time], stored: list[Any]) -> datetime | time:
    text, zone, fold = stored
    value = cls.fromisoformat(text)
    return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)


# A subclass matches too, so datetime stands before date.
SCALARS = [
    Scalar("float", float, float.__repr__, float),
    Scalar("bytes", bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
    Scalar("decimal", Decimal, str, Decimal),
    Scalar("uuid", UUID, str, UUID),
    Scalar("datetime", datetime, _dump_zoned, lambda stored: _load_zoned(datetime, stored)),
    Scalar("date", date, date.isoformat, date.fromisoformat),
    Scalar("time", time, _dump_zoned, lambda stored: _load_zoned(time, stored)),
    Scalar("timedelta", timedelta, lambda span: [span.days, span.seconds, span.microseconds], lambda p: timedelta(*p)),
    Scalar("zone", ZoneInfo, str, ZoneInfo),
    Scalar("path", Path, str, Path),
    Scalar("ipv4", IPv4Address, str, IPv4Address),
    Scalar("ipv6", IPv6Address, str, IPv6Address),
]
SCALARS_BY_TAG = {scalar.tag: scalar for scalar in SCALARS}


MAX_BYTES = 1024 * 1024
MAX_OVERFLOW_BYTES = 40 * 1024 * 1024
_OVERFLOWS_FROM, _LONG_VALUE = 256 * 1024, 512
MAX_DEPTH = 100
_CONTAINERS = (tuple, set, frozenset)
_LONGEST_INT_BITS = 14_000  # Python will not read a number of over 4,300 digits
_HIDDEN_STATE = (list, dict, tuple, set, frozenset, str, bytes, int, float, BaseException, msgspec.Struct)


def too_large(name: str) -> PayloadError:
    return PayloadError(
        f"{name} is over the 1 MiB that a job may hold. Store the data elsewhere, and pass its key or path."
    )


class _Refused(Exception):
    """This error collects the path to a refused value as it rises, so that values that are fine pay nothing for it."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []


class _TooLarge(Exception):
    pass


class Encoder:
    """An encoder encodes the values of one call, and collects the models among them."""

    def __init__(self, orm: Orm, async_name: str) -> None:
        self._orm = orm
        self._async_name = async_name
        self._bytes_left = MAX_BYTES
        self._overflow: bytearray | None = None
        self._paths: dict[type, str] = {}
        self._model_starts: dict[type, bytes] = {}
        self._object_classes: set[type] = set()
        self.models: list[Any] = []

    def json(self, value: object, name: str | None = None, limit: int = MAX_BYTES) -> msgspec.Raw:
        name = name or type(value).__name__
        self._bytes_left = limit
        try:
            encoded = msgspec.json.encode(self._encode(value, 0))
        except _Refused as refusal:
            path = "".join(reversed(refusal.path[-8:]))
            raise PayloadError(f"{name}{path} {refusal.problem}") from None
        except _TooLarge:
            raise too_large(name) from None
        except UnicodeEncodeError:
            raise PayloadError(f"{name} holds text with a lone surrogate, which is not Unicode. Pass bytes.") from None
        if len(encoded) > limit:
            raise too_large(name)
        return msgspec.Raw(encoded)

    def json_with_overflow(self, value: object, name: str) -> tuple[msgspec.Raw, bytes]:
        """Encode as `json` does. If the value is large, its long texts and bytes are returned apart, as overflow."""
        with suppress(PayloadError):  # any other fault is met again
            return self.json(value, name, _OVERFLOWS_FROM), b""
        overflow = self._overflow = bytearray()
        try:
            return self.json(value, name), bytes(overflow)
        finally:
            self._overflow = None

    def _to_overflow(self, value: str | bytes, overflow: bytearray) -> Any:
        data, start = value.encode() if isinstance(value, str) else value, len(overflow)
        if start + len(data) > MAX_OVERFLOW_BYTES:
            raise _Refused(f"takes it over the {MAX_OVERFLOW_BYTES >> 20} MiB that it may hold. Send a link instead.")
        overflow += data
        return {"$": "overflow", "v": [start, len(overflow), isinstance(value, str)]}

    def recipient_json(self, recipient: Any) -> msgspec.Raw:
        """Encode as `json` does, but the usual model faster. The caller has checked that it is usable here."""
        cls = type(recipient)
        start = self._model_starts.get(cls)
        key = self._orm.key_of(recipient) if start or self._orm.is_model_class(cls) else None
        if key is None or len(key) != 1 or type(key[0]) is not int or key[0].bit_length() > 64:
            return self.json(recipient)
        self.models.append(recipient)
        if start is None:
            start = self._model_starts[cls] = b'{"$":"model","class":%b,"v":[' % msgspec.json.encode(self.path_of(cls))
        return msgspec.Raw(b"%b%d]}" % (start, key[0]))

    def path_of(self, cls: type) -> str:
        return self._paths.get(cls) or self._paths.setdefault(cls, path_of(cls))

    def identities(self, value: object, name: str, owner: type) -> list[tuple[str, bytes]]:
        """Return what a key is made of: its class's name and a form of the value that is the same in every process.

        The first pair has the current names of the classes, and the others their types and aliases.
        """
        tree, own = msgspec.json.decode(self.json(value, name)), lasting_name(path_of(owner))
        found = [(own, msgspec.json.encode(_canonical(tree)))]
        if any_other_names() and (renamed := set(filter(has_other_names, [owner, *map(find, set(_paths_in(tree)))]))):
            for names in name_combinations(renamed)[1:]:
                found.append((names.get(own, own), msgspec.json.encode(_canonical(_renamed(tree, names)))))
        return found

    def _encode(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if self._overflow is not None and cls in (str, bytes) and len(value) >= _LONG_VALUE:
            return self._to_overflow(value, self._overflow)
        # No more bytes than the JSON will take, so that a huge value is refused before it is built.
        self._bytes_left -= 1 + (
            len(value) if cls is str or cls is bytes else value.bit_length() // 4 if cls is int else 0
        )
        if self._bytes_left < 0:
            raise _TooLarge
        if cls is str:
            return value
        if cls is int and value.bit_length() > _LONGEST_INT_BITS:
            raise _Refused("is a number too long for JSON. Pass it as bytes.")
        if cls is int or cls is bool or value is None or (cls is float and math.isfinite(value)):
            return value
        if depth > MAX_DEPTH:
            raise _Refused(f"is nested over {MAX_DEPTH} levels deep, or contains itself. Flatten it.")
        if cls is dict:
            return self._dict(value, depth)
        if cls is list:
            return self._items(value, depth)
        if cls in _CONTAINERS:
            items = self._items(value, depth)
            return {"$": cls.__name__, "v": items if cls is tuple else sorted(items, key=repr)}
        if cls in self._object_classes:
            return self._object(value, depth)
        if self._orm.is_model_class(cls):
            return self._model(value, depth)
        if (plain := resolved(value)) is not value:
            return self._encode(plain, depth + 1)
        if isinstance(value, BaseModel):
            return self._pydantic(value, depth)
        if isinstance(value, Enum):
            # By name where it has one: auto() renumbers members when one is inserted.
            if value.name in cls.__members__:
                return {"$": "member", "class": path_of(cls), "v": value.name}
            return {"$": "enum", "class": path_of(cls), "v": self._encode(value.value, depth + 1)}
        if isinstance(value, Storable) or dataclasses.is_dataclass(cls):
            if isinstance(value, _HIDDEN_STATE):
                raise _Refused(
                    "derives from a built-in type or a Struct, so its fields are not all of it. Hold that in a field."
                )
            self._object_classes.add(cls)
            return self._object(value, depth)
        if isinstance(value, list):
            return self._items(value, depth)
        if isinstance(value, dict):
            return self._dict(value, depth)
        if isinstance(value, tuple) and hasattr(cls, "_make"):
            return {"$": "namedtuple", "class": path_of(cls), "v": self._items(value, depth), "names": cls._fields}
        return self._scalar(value, depth)

    def _object(self, value: object, depth: int) -> Any:
        cls: type = type(value)
        fields, shape = fields_of(value), shape_of(cls)
        tree: dict[str, Any] = {"$": "object", "class": self.path_of(cls), "v": self._fields(fields, depth)}
        # Beside "v", where they are no part of a key, and where a worker of 0.1 ignores them.
        if shape.parameters is not None:
            tree["names"] = shape.parameters.names
        if fields.keys() != shape.expected and (irregular := shape.irregular(fields)):
            tree["irregular"] = irregular
        return tree

    def _scalar(self, value: Any, depth: int) -> Any:
        for scalar in SCALARS:
            if isinstance(value, scalar.type):
                stored = scalar.dump(value)
                self._bytes_left -= 0 if type(value) is bytes else len(stored)
                return {"$": scalar.tag, "v": stored}
        if isinstance(value, AnyUrl | SecretStr | SecretBytes):
            plain = str(value) if isinstance(value, AnyUrl) else value.get_secret_value()
            return {"$": "wrapped", "class": path_of(type(value)), "v": self._encode(plain, depth + 1)}
        raise _Refused(
            f"is a {type(value).__name__}, which cannot be stored in a job. "
            "Use JSON types, dates, Decimal, UUID, bytes, enums, dataclasses, pydantic models or saved ORM models."
        )

    def _pydantic(self, model: BaseModel, depth: int) -> Any:
        # Box[int] exists only in a process that has written it; its instances equal those of Box.
        cls = model.__pydantic_generic_metadata__["origin"] or type(model)
        return {
            "$": "pydantic",
            "class": path_of(cls),
            "v": self._fields({**fields_of(model), **(model.__pydantic_extra__ or {})}, depth),
            "private": self._fields(model.__pydantic_private__ or {}, depth),
            "set": sorted(model.model_fields_set),
            **({} if model.__pydantic_extra__ is None else {"irregular": sorted(model.__pydantic_extra__)}),
        }

    def _model(self, model: Any, depth: int) -> Any:
        self._orm.refuse_unawaited([model], self._async_name)
        self.models.append(model)
        key = self._orm.key_of(model)
        return {"$": "model", "class": self.path_of(type(model)), "v": self._items(key or (), depth)}

    def _items(self, items: Any, depth: int) -> list[Any]:
        encoded: list[Any] = []
        try:
            for item in items:
                encoded.append(self._encode(item, depth + 1))
        except _Refused as refusal:
            refusal.path.append(f"[{len(encoded)}]")
            raise
        return encoded

    def _fields(self, fields: dict[str, Any], depth: int, shown_as: str = ".{}") -> dict[str, Any]:
        encoded = {}
        for name, value in fields.items():
            self._bytes_left -= len(name)
            try:
                encoded[name] = self._encode(value, depth + 1)
            except _Refused as refusal:
                refusal.path.append(shown_as.format(name[:40]))
                raise
        return encoded

    def _dict(self, value: dict[Any, Any], depth: int) -> Any:
        if "$" not in value and all(type(key) is str for key in value):
            return self._fields(value, depth, "[{!r}]")
        return {"$": "dict", "keys": self._items(value, depth), "v": self._items(value.values(), depth)}


def _paths_in(tree: Any) -> Iterator[str]:
    if type(tree) is dict and "$" in tree and "class" in tree:
        yield tree["class"]
    for child in tree.values() if type(tree) is dict else tree if type(tree) is list else ():
        yield from _paths_in(child)


def _renamed(tree: Any, names: dict[str, str]) -> Any:
    if type(tree) is list:
        return [_renamed(item, names) for item in tree]
    if type(tree) is not dict:
        return tree
    fields = {name: _renamed(child, names) for name, child in tree.items()}
    if "$" in fields and "class" in fields:
        fields["class"] = names.get(lasting_name(fields["class"]), fields["class"])
    elif fields.get("$") in ("set", "frozenset"):
        fields["v"].sort(key=repr)
    return fields


def _canonical(tree: Any) -> Any:
    if type(tree) is list:
        return [_canonical(item) for item in tree]
    if type(tree) is not dict:
        return tree
    fields = {name: _canonical(tree[name]) for name in sorted(tree)}
    if fields.get("$") == "dict":
        return {"$": "dict", "v": sorted(zip(fields["keys"], fields["v"], strict=True), key=repr)}
    if "$" in fields and "class" in fields:
        return {"$": lasting_name(fields["class"]), "v": fields["v"]}
    return fields


ModelLookup = Callable[[type, Key], Any]
Classes = dict[tuple[str, str], type]
"""The decoders of one claim share the classes that they have found, by kind and path."""
_NESTED = {list, dict}
_CONTAINERS_BY_TAG = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Decoder:
    """A decoder rebuilds values from parsed JSON, and asks `lookup` for each model."""

    def __init__(
        self,
        orm: Orm,
        lookup: ModelLookup = lambda _cls, _key: None,
        classes: Classes | None = None,
        read_overflow: Callable[[], bytes] = bytes,
    ) -> None:
        self._read_overflow = read_overflow
        self._overflow: bytes | None = None
        self.long_texts: list[str] = []
        """These have been read from the overflow."""
        self.classes = {} if classes is None else classes
        self._orm = orm
        self._lookup = lookup

    def models_in(self, tree: Any) -> Iterator[tuple[type, Key]]:
        """Yield the models that a value names, the last first."""
        waiting = [tree] if type(tree) in _NESTED else []
        while waiting:
            node = waiting.pop()
            if type(node) is dict and node.get("$") == "model":
                yield self.model_reference(node)
                continue
            for child in node.values() if type(node) is dict else node:
                if type(child) is dict or type(child) is list:
                    waiting.append(child)

    def decode(self, tree: Any) -> Any:
        if type(tree) is list:
            return self._items(tree)
        if type(tree) is not dict:
            return tree
        tag = tree.get("$")
        if tag is None:
            return self._fields(tree)
        stored = tree["v"]
        if tag == "model":
            return self._lookup(*self.model_reference(tree))
        if tag == "object":
            return _rebuild(self._class(tree, self._is_stored_by_fields), self._fields(stored), tree)
        if tag in SCALARS_BY_TAG:
            return SCALARS_BY_TAG[tag].load(stored)
        if tag in _CONTAINERS_BY_TAG:
            return _CONTAINERS_BY_TAG[tag](self._items(stored))
        if tag == "dict":
            return dict(zip(self.decode(tree["keys"]), self.decode(stored), strict=True))
        if tag == "enum":
            return self._class(tree, lambda cls: issubclass(cls, Enum))(self.decode(stored))
        if tag == "member":
            members = self._class(tree, lambda cls: issubclass(cls, Enum)).__members__
            if stored not in members:
                raise UnknownClass(f"In this process {tree['class']} has no member {stored}. Add it, or an alias.")
            return members[stored]
        if tag == "namedtuple":
            cls = self._class(tree, lambda cls: issubclass(cls, tuple) and hasattr(cls, "_make"))
            return fit_named_tuple(cls, self.decode(stored), tree.get("names"))
        if tag == "wrapped":
            return self._class(tree, lambda cls: issubclass(cls, AnyUrl | SecretStr | SecretBytes))(self.decode(stored))
        if tag == "pydantic":
            return self._pydantic(tree)
        if tag == "overflow":
            return self._from_overflow(*stored)
        raise PayloadError(f"A payload holds the unknown kind {tag!r}.")

    def _from_overflow(self, start: int, end: int, is_text: bool) -> str | bytes:
        overflow = self._overflow = self._overflow or self._read_overflow()
        if len(overflow) < end:
            raise PayloadError("The stored job is damaged: a part of its payload is missing.")
        if not is_text:
            return overflow[start:end]
        self.long_texts.append(text := overflow[start:end].decode())
        return text

    def _is_stored_by_fields(self, cls: type) -> bool:
        return (issubclass(cls, Storable) or dataclasses.is_dataclass(cls)) and not self._orm.is_model_class(cls)

    def _fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        fields = stored.copy()
        for name, value in stored.items():
            if type(value) is dict or type(value) is list:
                fields[name] = self.decode(value)
        return fields

    def _items(self, stored: list[Any]) -> list[Any]:
        if _NESTED.isdisjoint(map(type, stored)):
            return stored.copy()
        return list(map(self.decode, stored))

    def model_reference(self, tree: dict[str, Any]) -> tuple[type, Key]:
        cls, key = self.classes.get(("model", tree["class"])) or self._class(tree, self._orm.is_model_class), tree["v"]
        return cls, tuple(key if dict not in map(type, key) else self._items(key))

    def _pydantic(self, tree: dict[str, Any]) -> BaseModel:
        # Not validated again: a validator that changes its value would change it twice.
        cls = self._class(tree, lambda cls: issubclass(cls, BaseModel))
        fields = self._fields(tree["v"])
        fit_model(cls, fields, tree.get("irregular"))
        model: BaseModel = cls.model_construct(_fields_set=set(tree["set"]), **fields)
        model.__dict__.update((name, value) for name, value in fields.items() if name in cls.model_fields)
        if model.__pydantic_private__ is not None:
            model.__pydantic_private__.update(self._fields(tree["private"]))
        return model

    def _class(self, tree: dict[str, Any], is_of_kind: Callable[[type], bool]) -> Any:
        name = (tree["$"], tree["class"])
        if (cls := self.classes.get(name)) is None:
            if not is_of_kind(cls := find(tree["class"])):
                raise PayloadError(f"A payload names {tree['class']} as a stored {tree['$']}, which that class is not.")
            self.classes[name] = cls
        return cls


def _rebuild(cls: type, fields: dict[str, Any], tree: dict[str, Any]) -> Any:
    shape = shape_of(cls)
    if fields.keys() != shape.expected or shape.has_other_fields:
        shape.complete(fields, tree.get("irregular", ()))
    if shape.parameters is not None:
        shape.parameters.fit(fields, tree.get("names"))
    instance: Any = object.__new__(cls)
    if not has_slots(cls):
        object.__setattr__(instance, "__dict__", fields)
        return instance
    # Straight to where each was read from, so that no setter runs twice. A removed field may have no place left.
    for name, value in fields.items():
        if isinstance(slot := getattr(cls, name, None), MemberDescriptorType):
            slot.__set__(instance, value)
        elif hasattr(instance, "__dict__"):
            instance.__dict__[name] = value
    return instance


@lru_cache(maxsize=1024)
def has_slots(cls: type) -> bool:
    return not cls.__dictoffset__ or any(
        isinstance(m, MemberDescriptorType) for base in cls.__mro__ for m in vars(base).values()
    )
