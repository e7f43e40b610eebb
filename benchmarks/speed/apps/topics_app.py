"""notify sends to a topic that everyone follows. The deliveries are delayed, so that a worker only fans out."""

import time

from sqlalchemy import func, select, text

from benchmarks.speed.apps.sending_app import News, User, app
from benchmarks.speed.processes import peak_megabytes
from notify import Topic, send_to_many
from notify.store.tables import jobs

_DAY = 86400
# Copying one subscription is far quicker than making each.
_SUBSCRIBE_THE_OTHERS = text(
    "INSERT INTO notify_subscriptions SELECT tenant, topic, 'users:' || id AS name, ended_at, started_at, saved_at, "
    "replace(payload, '[0]', '[' || id || ']') FROM notify_subscriptions, users WHERE id > 0 ORDER BY name"
)
everyone = Topic("everyone")


def time_send_to_many():
    app.migrate()
    started, cpu = time.perf_counter(), time.process_time()
    send_to_many(select(User), News(), delay=_DAY)
    return {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu, "peak_mb": peak_megabytes()}


def time_call():
    """The first call, which has no subscribers, warms the process up."""
    app.migrate()
    Topic("nobody").notify(News())
    everyone.subscribe(select(User).where(User.id == 0))
    app.store.write_alone(lambda connection: connection.execute(_SUBSCRIBE_THE_OTHERS))
    started = time.perf_counter()
    everyone.notify(News(), delay=_DAY)
    return time.perf_counter() - started


def count_recipients():
    return app.store.query(lambda connection: connection.scalar(select(func.count(jobs.c.recipient.distinct()))))
