"""`unless_read`."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from notify.notifications.details import notification_id_of
from notify.store.sql import chunks
from notify.store.tables import deliveries, inbox

REASON = "read"


def read_among(connection: Connection, items: Collection[tuple[str, str]]) -> set[str]:
    """Of pairs of a recipient and a notification, the notifications whose inbox item is read, or has been deleted."""
    read = set()
    for chunk in chunks(items, 200):
        recipients, ids = zip(*chunk, strict=True)
        # The log first: an item that arrives between the two reads must not pass for a deleted one.
        arrived = select(deliveries.c.id).where(
            deliveries.c.id.in_([f"{id}.database" for id in ids]),
            deliveries.c.state == "sent",
            deliveries.c.job_id.is_(None),
        )
        read |= {notification_id_of(id) for id in connection.scalars(arrived)}
        present = select(inbox.c.id, inbox.c.unread).where(inbox.c.recipient.in_(set(recipients)), inbox.c.id.in_(ids))
        for id, unread in connection.execute(present):
            (read.discard if unread else read.add)(id)
    return read
