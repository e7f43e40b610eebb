"""Django's signals report the models that are read, saved and deleted."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, partial
from typing import Any

from django.db import connections
from django.db.models import signals

from notify.orm.base import ChangeListener, DeletionListener
from notify.orm.django import compat, homes
from notify.orm.django.transactions import JoinedAtomic, is_open

_listeners: defaultdict[type, list[DeletionListener]] = defaultdict(list)
_of_given_keys: dict[type, DeletionListener] = {}


@cache
def follow_models() -> None:
    """Each model's origin is noted, and the `on_delete` listeners hear of keys that may have had another owner."""

    def reading(alias: str) -> Callable[[Any], None] | None:
        origin = homes.last_used(alias)
        return None if origin[1] is None else partial(homes.note, origin=origin)

    def before_save(sender: type, instance: Any, raw: bool, **_: Any) -> None:
        if sender in _listeners and instance.pk is None:
            vars(instance)["_notify_is_new"] = True

        elif sender in _of_given_keys and instance.pk is not None and instance._state.adding and not raw:
            vars(instance)["_notify_has_given_key"] = True

    def after_save(sender: type, instance: Any, created: bool, using: str, **_: Any) -> None:
        _written([instance], [instance] if vars(instance).pop("_notify_is_new", False) and created else [])
        if vars(instance).pop("_notify_has_given_key", False) and created:
            connection = connections[using]
            _of_given_keys[sender].inserted([instance], JoinedAtomic(connection) if is_open(connection) else None)

    compat.before_first_statement(homes.track)
    compat.on_read(reading)
    compat.after_refresh(lambda model: _written([model], []))
    compat.after_bulk_create(_written)
    compat.follow_deletes()
    signals.pre_save.connect(before_save, weak=False)
    compat.connect_first(signals.post_save, after_save)  # the user's receivers may send to the new model


def _written(models: Sequence[Any], new: Sequence[Any]) -> None:
    """No signal tells of a TRUNCATE or a raw delete. But a key can be handed out again only by an insert."""
    origin = homes.last_used(models[0]._state.db)
    for model in models:
        homes.note(model, origin)
    new = [model for model in new if type(model.pk) is int]
    if new and (connection := connections[origin[0]]).vendor in ("sqlite", "mysql"):
        # On SQLite the earlier row may have been deleted by this very transaction, and return if that is rolled back.
        may_return = connection.vendor == "sqlite" and is_open(connection) and compat.reports_commit(connection)
        for listener in _listeners.get(type(new[0]), ()):
            listener.inserted(new, JoinedAtomic(connection) if may_return else None)


def on_given_key(cls: type, listener: DeletionListener) -> None:
    """The listener hears of rows that are inserted with a key of the caller's, which a deleted row may have had."""
    _of_given_keys[cls] = listener


def on_delete(cls: Any, listener: DeletionListener) -> None:
    if listener in _listeners[cls]:
        return
    _listeners[cls].append(listener)
    slot = f"_notify_name_{len(_listeners[cls])}"

    def before(instance: Any, using: str, **_: Any) -> None:
        if listener.cares(cls, connections[using].vendor == "sqlite"):
            vars(instance)[slot] = listener.name_of(instance)

    def take_name(instance: Any, using: str) -> Any:
        name = vars(instance).pop(slot)
        if (origin := homes.last_used(using)) != homes.origin_of(instance):  # it was read somewhere else
            deleted = copy(instance)
            deleted._state.db, deleted._state.adding = using, False
            homes.note(deleted, origin)
            name = listener.name_of(deleted)
        return name

    def after(instance: Any, using: str, **_: Any) -> None:
        noted = [each for each in compat.deleted_with(instance) if slot in vars(each)]
        if names := [name for each in noted if (name := take_name(each, using))]:
            listener(names, JoinedAtomic(connections[using]) if is_open(connections[using]) else None)

    signals.pre_delete.connect(before, cls, weak=False)
    signals.post_delete.connect(after, cls, weak=False)


def on_change(cls: Any, listener: ChangeListener) -> None:
    def stored(instance: Any, using: str) -> dict[str, Any]:
        names = [field.attname for field in cls._meta.concrete_fields]
        return cls._base_manager.using(using).filter(pk=instance.pk).values(*names).first() or {}

    def before_save(instance: Any, using: str, raw: bool, **_: Any) -> None:
        if not raw and instance.pk is not None and listener.cares("updated"):
            vars(instance)["_notify_row"] = stored(instance, using)

    def after_save(instance: Any, using: str, raw: bool, created: bool, **_: Any) -> None:
        old = vars(instance).pop("_notify_row", None)
        if created and not raw and listener.cares("created"):
            listener("created", instance, (), using)
        elif old and (new := stored(instance, using)) != old:
            listener(
                "updated", instance, [(name, old[name], new[name]) for name in new if new[name] != old[name]], using
            )

    def before_delete(instance: Any, using: str, **_: Any) -> None:
        if listener.cares("deleted"):
            listener("deleted", instance, [(name, old, None) for name, old in stored(instance, using).items()], using)

    signals.pre_save.connect(before_save, cls, weak=False, dispatch_uid="notify.changed")
    signals.post_save.connect(after_save, cls, weak=False, dispatch_uid="notify.changed")
    signals.pre_delete.connect(before_delete, cls, weak=False, dispatch_uid="notify.changed")
