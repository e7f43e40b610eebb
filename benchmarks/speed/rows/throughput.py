"""These rows race notify against other queues. Slower contestants get less work."""

from functools import partial

from benchmarks.speed import peers, trials
from benchmarks.speed.targets import DATABASES, Comparison, Contestant, Row

_QUEUES = {"Celery": peers.CELERY, "Dramatiq": peers.DRAMATIQ, "Taskiq": peers.TASKIQ}
_BORROWING = {f"{name} with notify's renderer and MIME": setups for name, setups in _QUEUES.items()}
_ON_POSTGRES, _ON_REDIS = "notify on PostgreSQL", "notify on PostgreSQL and Redis"
_SMALL, _LARGE = 100_000, 1_000_000


def _mail():
    usual = partial(trials.peer_mail, mix="mixed")
    on_postgres = partial(trials.notify_mail, mix="mixed", database="postgres")
    return Row(
        "Personalised mail, instant server",
        [
            Contestant("notify", 12_000, partial(trials.notify_mail, mix="mixed")),
            Contestant(_ON_POSTGRES, 10_000, on_postgres),
            Contestant(_ON_REDIS, 8000, partial(on_postgres, on_redis=True)),
            *(Contestant(name, 600, usual, setups) for name, setups in _QUEUES.items()),
            *(Contestant(name, 2000, partial(usual, renderer="borrowed"), s) for name, s in _BORROWING.items()),
            Contestant("aiosmtplib", 12_000, usual, peers.AIOSMTPLIB),
        ],
        [
            Comparison("beside the best peer", ["notify"], [*_QUEUES], ("at least", 10)),
            Comparison("beside the best peer given notify's renderer", ["notify"], [*_BORROWING], ("at least", 2.3)),
            Comparison("beside ready bytes and no queue", ["notify"], ["aiosmtplib"], ("at least", 0.55), unit="share"),
            Comparison(
                "PostgreSQL as the store beside SQLite", [_ON_POSTGRES], ["notify"], ("at least", 0.75), unit="share"
            ),
            Comparison("with the queue in Redis too", [_ON_REDIS], ["notify"], unit="share"),
        ],
    )


def _half(mix, title):
    usual = partial(trials.peer_mail, mix=mix)
    return Row(
        title,
        [
            Contestant("notify", 8000, partial(trials.notify_mail, mix=mix)),
            # One peer keeps the run short: rendering is most of the cost for all three.
            Contestant("Dramatiq", 400, usual, peers.DRAMATIQ),
        ],
        [Comparison("beside Dramatiq", ["notify"], ["Dramatiq"], ("at least", 5))],
    )


def _tenant_mail():
    ours, name = partial(trials.notify_mail, mix="mixed"), "notify with a tenant, a category and a cap"
    return Row(
        "Mail with a tenant's profile, a category and a cap",
        [Contestant("notify plain", 12_000, ours), Contestant(name, 12_000, partial(ours, tenant="acme"))],
        [Comparison("beside plain mail", [name], ["notify plain"], ("at least", 0.8), unit="share")],
    )


def _slow_mail():
    slow = {"mix": "mixed", "delay": 0.05}
    return Row(
        "Mail, server answers after 50 ms, 32 connections",
        [Contestant("notify", 3200, partial(trials.notify_mail, **slow, options=["--concurrency", "32"]))],
        [Comparison("beside 32 / 0.05 s", ["notify"], 32 / 0.05, ("at least", 0.85), unit="share")],
    )


def _noops(database, others, comparisons, *, on_redis=False):
    ours = partial(trials.notify_noops, database=database, on_redis=on_redis)
    theirs = partial(trials.peer_noops, database=database, on_redis=on_redis)
    return Row(
        f"No-op jobs drained, {'Redis' if on_redis else DATABASES[database]}",
        [
            *(Contestant(f"notify {style}", 40_000, partial(ours, style=style)) for style in ("sync", "async")),
            *(Contestant(f"{name} {style}", n, partial(theirs, style=style), s) for name, style, n, s in others),
        ],
        comparisons,
    )


def _queueing(title, trial, counts, goal, label):
    contestants = [Contestant(name, n, partial(trial, app=f"{name.lower()}_app")) for name, n in counts.items()]
    return Row(title, contestants, [Comparison(label, ["notify"], ["Celery"], goal)])


def _idle():
    contestants, comparisons = [], []
    for database, label in DATABASES.items():
        name = f"notify {label}"
        contestants.append(Contestant(name, 7, partial(trials.idle, database=database)))
        comparisons += [
            Comparison(f"send to handler, {label}", [name], None, ("under", 50), "latency_ms", "ms"),
            Comparison(f"idle CPU, {label}", [name], None, ("under", 2), "idle_cpu_percent", "percent"),
        ]
    return Row("Idle worker", contestants, comparisons)


def _growth(title, trial, database, *, claims=False):
    small, large = ["notify 100,000"], ["notify 1,000,000"]
    trial = partial(trial, database=database)
    claim = Comparison("time per job of the claim alone", large, small, ("at most", 1.3), "claim_us")
    return Row(
        f"{title}, {DATABASES[database]}",
        [Contestant(*small, _SMALL, trial), Contestant(*large, _LARGE, trial)],
        [
            *([claim] if claims else []),
            Comparison("time per item", large, small, ("at most", 1.3), inverse=True),
            Comparison("growth of peak memory", large, small, ("at most", 1.2), "peak_mb"),
            Comparison("peak memory", large, None, ("under", 200), "peak_mb", "MB"),
        ],
        by_default=database == "sqlite",
    )


def _millions(database, suffix=""):
    waiting, delayed = (partial(trials.backlog, delayed=delayed) for delayed in (False, True))
    return {
        f"million{suffix}": _growth("1,000,000 recipients", partial(trials.bulk, app="notify_app"), database),
        f"waiting{suffix}": _growth("1,000,000 jobs waiting", waiting, database, claims=True),
        f"delayed{suffix}": _growth("1,000,000 jobs delayed", delayed, database, claims=True),
    }


ROWS = {
    "mail": _mail(),
    "mail-lines": _half("lines", "Mail of builder lines alone"),
    "mail-template": _half("template", "Mail of the Markdown template alone"),
    "mail-tenant": _tenant_mail(),
    "mail-slow": _slow_mail(),
    "mail-large": Row(
        "16 mails with a 24 MiB file each",
        [Contestant("notify", 16, trials.large_mail)],
        [Comparison("peak memory", ["notify"], None, ("under", 400), "peak_mb", "MB")],
    ),
    "noop-sqlite": _noops(
        "sqlite",
        [("Huey", "sync", 15_000, peers.HUEY)],
        [
            Comparison("sync beside sync", ["notify sync"], ["Huey sync"], ("at least", 2)),
            Comparison("async beside sync", ["notify async"], ["Huey sync"], ("at least", 2)),
        ],
    ),
    "noop-postgres": _noops(
        "postgres",
        [
            ("PgQueuer", "async", 40_000, peers.PGQUEUER),
            *(("Procrastinate", style, 800, peers.PROCRASTINATE) for style in ("sync", "async")),
        ],
        [
            Comparison("async beside async", ["notify async"], ["PgQueuer async"], ("at least", 1.2)),
            Comparison("sync beside async", ["notify sync"], ["PgQueuer async"], ("at least", 1.2)),
            Comparison("sync beside Procrastinate's", ["notify sync"], ["Procrastinate sync"]),
            Comparison("async beside Procrastinate's", ["notify async"], ["Procrastinate async"]),
        ],
    ),
    "noop-redis": _noops(
        "sqlite",
        [("Dramatiq", "sync", 15_000, [peers.DRAMATIQ[1], peers.DRAMATIQ[0], *peers.DRAMATIQ[2:]])],
        [Comparison("sync beside sync", ["notify sync"], ["Dramatiq sync"], ("at least", 2.5))],
        on_redis=True,
    ),
    "bulk": _queueing(
        "send_to_many, 100,000 recipients, SQLite",
        trials.bulk,
        {"notify": _SMALL, "Celery": 20_000},
        ("at least", 12),
        "beside a loop of .delay()",
    ),
    "call": _queueing(
        "One three-channel notify(), SQLite",
        trials.three_channels,
        {"notify": 1000, "Celery": 1000},
        ("at least", 2.18),
        "beside three .delay() calls",
    ),
    "idle": _idle(),
    **_millions("sqlite"),
    **_millions("postgres", "-postgres"),
}
