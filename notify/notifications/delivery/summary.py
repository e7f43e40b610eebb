"""A summary is the one notification that is sent for the items of a digest that has fallen due."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from notify.channels.base import Channel
from notify.errors import Fail, HiddenModel, MissingModel, NotifyError, StoreError
from notify.i18n.locales import use_locale
from notify.jobs import keys
from notify.jobs.envelope import History, dump, read_envelope
from notify.jobs.execution import loading
from notify.jobs.execution.attempt import Attempt, Interrupted, Skip
from notify.notifications import digests
from notify.notifications.delivery import checks
from notify.notifications.delivery.details import details_of
from notify.notifications.delivery.pipeline import DeliveryState, locale_for, renderer_name
from notify.notifications.notification import Notification
from notify.payload.texts import texts_in
from notify.queues.base import QueuedJob

if TYPE_CHECKING:
    from notify.app import App

NOTHING_LEFT = "empty_digest"


class NoSummary(Fail):
    """`summarize` has returned nothing that the channel can render."""


def open_digest(app: "App", sender: Attempt, recipient: Any, dropped: dict[str, str]) -> tuple[Notification, Any]:
    """Return the notification to send and its recipient. `dropped` gets the reasons of items that are left out."""
    details, items = details_of(sender.envelope), _loaded_items(app, sender)
    if sender.envelope.policy.encrypted:
        sender.secrets += {text for item in items for text in texts_in(item.body)}
    # A recipient that is stored by value may have a new address by its latest item.
    if latest := next((item for item in reversed(items) if item.problem is None), None):
        with suppress(Exception):  # it becomes that item's problem
            recipient = loading.decode(latest, "recipient")
    kept: dict[str, Notification] = {}
    broken: dict[str, Exception] = {}
    has_failed = sender.current.error is not None  # and is opened again for its hooks
    with use_locale(locale_for(recipient, details.get("locale"), app.locale)):
        for item in items:
            try:
                kept[item.job.id] = _opened(item, recipient, details["channel"], app.clock.now(), has_failed=has_failed)
            except Skip as skip:
                dropped[item.job.id] = str(skip)
            except MissingModel as error:
                if isinstance(error, HiddenModel) and not item.envelope.policy.delete_when_missing:
                    broken[item.job.id] = error
                else:
                    dropped[item.job.id] = "missing_model"
            except Exception as error:
                broken[item.job.id] = error
        if broken and not (kept and (has_failed or _set_aside(app, sender, [list(broken)]))):
            raise next(iter(broken.values()))
        if not kept:
            raise Skip(NOTHING_LEFT)
        topics = [item.envelope.details.get("topic") for item in items if item.job.id in kept]
        if topics[0] and topics.count(topics[0]) == len(topics):  # else no one topic is there to stop following
            details["topic"] = topics[0]
        try:
            return merged([*kept.values()], details["channel"], app.channels[details["channel"]]), recipient
        except Exception as error:
            if has_failed:
                return next(iter(kept.values())), recipient
            # The recipient has asked for a digest by a channel that the class has written no summary for.
            go_alone = isinstance(error, NoSummary) and "may_digest" in details
            if go_alone and _set_aside(app, sender, [[id] for id in kept], alone=True):
                raise Skip(NOTHING_LEFT) from None
            raise


def _set_aside(app: "App", sender: Attempt, groups: Sequence[Sequence[str]], *, alone: bool = False) -> bool:
    """Move each group of items to a digest of its own, unless another attempt may send them or may have sent them."""
    job, now, envelope = sender.job, app.clock.now(), read_envelope(sender.job.envelope)
    if alone:
        details_of(envelope)["is_alone"] = True

    def move(connection: Connection) -> bool:
        if not app.queue.database.holds(connection, job.id, job.token) or keys.holders(
            connection, [sender.start_mark], now
        ):
            return False
        app.queue.database.push(
            connection, [digests.split_off(connection, sender, dump(envelope), own, now).queued(now) for own in groups]
        )
        return True

    sender.current.job_session.commit()  # on SQLite, what `should_send` has written would block the move
    try:
        return app.store.write_alone(move)
    except StoreError as error:
        raise Interrupted(str(error)) from None


def load_ahead(app: "App", senders: Sequence[Attempt[DeliveryState]]) -> None:
    """Load the items of a claim's digests together. A digest that is left out loads its own."""
    with suppress(Exception):  # each then finds out whether the fault is its own
        for sender, items in _load(app, senders).items():
            if sender.state is not None:
                sender.state.items = items


def _load(app: "App", senders: Sequence[Attempt]) -> dict[Attempt, list[Attempt]]:
    """Close the digests, and load the items of as many as make about one full digest."""
    app.store.write_alone(lambda connection: digests.close(connection, senders))
    loaded, weight = dict[Attempt, list[Attempt]](), 0
    with app.store.read() as connection:
        found = digests.items_of(connection, [sender.job.id for sender in senders])
        for sender in takewhile(lambda sender: sender.job.id in found, senders):
            loaded[sender] = [_item_attempt(sender, *item) for item in found[sender.job.id]]
            if (weight := weight + sum(map(digests.weight_of, loaded[sender]))) >= digests.MOST_BYTES:
                break
        items = [item for own in loaded.values() for item in own]
        checks.apply(app, connection, items, checks.ITEM_STEPS)
    loading.load_models(app, [item for item in items if item.problem is None])
    return loaded


def _loaded_items(app: "App", sender: Attempt[DeliveryState]) -> list[Attempt]:
    if sender.state is not None and sender.state.items is not None:
        items, sender.state.items = sender.state.items, None  # hooks that open it again need fresh ones
    else:
        try:
            items = _load(app, [sender])[sender]
        except StoreError as error:
            raise Interrupted(str(error)) from None
    found = {name: model for item in items for name, model in item.models.items() if model is not None}
    own = dict(zip(found, sender.current.job_session.adopt_all(list(found.values())), strict=True)) if found else {}
    for item in items:
        item.models = {name: None if model is None else own[name] for name, model in item.models.items()}
    return items


def _item_attempt(sender: Attempt, id: str, text: str) -> Attempt:
    """Wrap an item in an attempt, so that it is checked and loaded as a claim is, in the sender's session."""
    job = QueuedJob(id, sender.job.partition, 0, text)
    item = Attempt(job, sender.envelope, History(), sender.current, sender.handler)
    try:
        item.envelope = read_envelope(text)
    except NotifyError as error:
        item.problem = error
    return item


def _opened(item: Attempt, recipient: Any, channel: str, now: float, *, has_failed: bool) -> Notification:
    if (expires_at := item.envelope.policy.expires_at) is not None and now >= expires_at:
        raise Skip("expired")
    if item.problem is not None:
        raise item.problem
    notification: Notification = loading.decode(item, "notification")
    try:
        is_wanted = notification.should_send(recipient, channel)
    except Exception:
        if not has_failed:
            raise
        is_wanted = True  # the digest has failed for this very reason, and its hook must hear
    if not is_wanted:
        raise Skip("should_send")
    return notification


def merged(items: Sequence[Notification], name: str, channel: Channel) -> Notification:
    """Merge the items into one notification. A lone item goes as itself."""
    if len(items) == 1:
        return items[0]
    cls = type(items[0])
    summary = cls.summarize(list(items))
    if not isinstance(summary, Notification) or not hasattr(summary, renderer_name(summary, name, channel)):
        raise NoSummary(f"{cls.__name__}.summarize must return a Notification that has to_{name}(self, recipient).")
    return summary
