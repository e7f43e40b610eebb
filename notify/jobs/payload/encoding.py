"""Turns values into JSON. What JSON lacks becomes an object whose "$" names its kind."""

import dataclasses
import math
from collections.abc import Iterator
from enum import Enum
from typing import Any

import msgspec
from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr

from notify.errors import PayloadError
from notify.jobs.payload.classes import aliases_of, any_aliases, find, lasting_name, name_combinations, path_of
from notify.jobs.payload.fields import shape_of
from notify.jobs.payload.scalars import SCALARS
from notify.orm.adapter import Orm
from notify.proxies import resolved
from notify.storable import Storable, fields_of

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 100
_CONTAINERS = (tuple, set, frozenset)
_LONGEST_INT_BITS = 14_000  # Python will not read a number of over 4,300 digits
_HIDDEN_STATE = (list, dict, tuple, set, frozenset, str, bytes, int, float, BaseException, msgspec.Struct)


def too_large(name: str) -> PayloadError:
    return PayloadError(
        f"{name} is over the 1 MiB that a job may hold. Store the data elsewhere, and pass its key or path."
    )


class _Refused(Exception):
    """Collects the way to the value on its way up, so that values that are fine pay nothing for it."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.way: list[str] = []


class _TooLarge(Exception):
    pass


class Encoder:
    """Encodes the values of one call, and collects the models among them."""

    def __init__(self, orm: Orm, twin: str) -> None:
        self._orm = orm
        self._twin = twin
        self._room = MAX_BYTES
        self._paths: dict[type, str] = {}
        self.models: list[Any] = []

    def json(self, value: object, name: str | None = None) -> msgspec.Raw:
        name = name or type(value).__name__
        self._room = MAX_BYTES
        try:
            encoded = msgspec.json.encode(self._encode(value, 0))
        except _Refused as refusal:
            way = "".join(reversed(refusal.way[-8:]))
            raise PayloadError(f"{name}{way} {refusal.problem}") from None
        except _TooLarge:
            raise too_large(name) from None
        except UnicodeEncodeError:
            raise PayloadError(f"{name} holds text with a lone surrogate, which is not Unicode. Pass bytes.") from None
        if len(encoded) > MAX_BYTES:
            raise too_large(name)
        return msgspec.Raw(encoded)

    def model_json(self, model: Any) -> msgspec.Raw:
        """As `json`, and quicker, for a model that the caller has seen to be usable here."""
        key = self._orm.key_of(model)
        if key is None or len(key) != 1 or type(key[0]) is not int or key[0].bit_length() > 64:
            return self.json(model)
        self.models.append(model)
        cls = type(model)
        path = self._paths.get(cls) or self._paths.setdefault(cls, path_of(cls))
        return msgspec.Raw(msgspec.json.encode({"$": "model", "class": path, "v": key}))

    def identities(self, value: object, name: str, owner: type) -> list[tuple[str, bytes]]:
        """What a key is made of: its class's name and a form of the value that is the same in every process.

        The first pair has the current names of the classes, and the others their aliases.
        """
        tree, own = msgspec.json.decode(self.json(value, name)), lasting_name(path_of(owner))
        found = [(own, msgspec.json.encode(_canonical(tree)))]
        if any_aliases() and (renamed := set(filter(aliases_of, [owner, *map(find, set(_paths_in(tree)))]))):
            for names in name_combinations(renamed)[1:]:
                found.append((names.get(own, own), msgspec.json.encode(_canonical(_renamed(tree, names)))))
        return found

    def _use(self, size: int) -> None:
        """Counts no more than the JSON will take, so that a huge value is refused before it is built."""
        self._room -= size
        if self._room < 0:
            raise _TooLarge

    def _encode(self, value: Any, depth: int) -> Any:
        cls = type(value)
        self._use(len(value) + 1 if cls is str or cls is bytes else value.bit_length() // 4 + 1 if cls is int else 1)
        if cls is int and value.bit_length() > _LONGEST_INT_BITS:
            raise _Refused("is a number too long for JSON. Pass it as bytes.")
        if cls is str or cls is int or cls is bool or value is None or (cls is float and math.isfinite(value)):
            return value
        if depth > MAX_DEPTH:
            raise _Refused(f"is nested over {MAX_DEPTH} levels deep, or contains itself. Flatten it.")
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
            return self._object(value, depth)
        if isinstance(value, list):
            return self._items(value, depth)
        if isinstance(value, dict):
            return self._dict(value, depth)
        if cls in _CONTAINERS:
            items = self._items(value, depth)
            return {"$": cls.__name__, "v": items if cls is tuple else sorted(items, key=repr)}
        if isinstance(value, tuple) and hasattr(cls, "_make"):
            return {"$": "namedtuple", "class": path_of(cls), "v": self._items(value, depth), "names": cls._fields}
        return self._scalar(value, depth)

    def _object(self, value: object, depth: int) -> Any:
        cls: type = type(value)
        fields, shape = fields_of(value), shape_of(cls)
        tree: dict[str, Any] = {"$": "object", "class": path_of(cls), "v": self._fields(fields, depth)}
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
                self._use(0 if type(value) is bytes else len(stored))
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
        self._orm.refuse_unawaited([model], self._twin)
        self.models.append(model)
        key = self._orm.key_of(model)
        return {"$": "model", "class": path_of(type(model)), "v": self._items(key or (), depth)}

    def _items(self, items: Any, depth: int) -> list[Any]:
        encoded: list[Any] = []
        try:
            for item in items:
                encoded.append(self._encode(item, depth + 1))
        except _Refused as refusal:
            refusal.way.append(f"[{len(encoded)}]")
            raise
        return encoded

    def _fields(self, fields: dict[str, Any], depth: int, shown_as: str = ".{}") -> dict[str, Any]:
        encoded = {}
        for name, value in fields.items():
            self._room -= len(name)
            try:
                encoded[name] = self._encode(value, depth + 1)
            except _Refused as refusal:
                refusal.way.append(shown_as.format(name[:40]))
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
