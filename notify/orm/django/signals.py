"""Reports the models that are saved and deleted."""

from typing import Any

from django.db import connections
from django.db.models import signals

from notify.orm.adapter import ChangeListener, DeletionListener
from notify.orm.django.transactions import AtomicJoin, is_open


def on_delete(cls: Any, listener: DeletionListener) -> None:
    def before(instance: Any, **_: Any) -> None:
        vars(instance)["_notify_name"] = listener.name_of(instance) if listener.cares(False) else None

    def after(instance: Any, using: str, **_: Any) -> None:
        if name := vars(instance).pop("_notify_name", None):
            listener([name], AtomicJoin(connections[using]) if is_open(connections[using]) else None)

    signals.pre_delete.connect(before, cls, weak=False, dispatch_uid="notify.deleted")
    signals.post_delete.connect(after, cls, weak=False, dispatch_uid="notify.deleted")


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
