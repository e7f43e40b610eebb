"""Writes a full run's table into the manual, and draws its chart."""

from matplotlib.figure import Figure

from benchmarks.speed.processes import BenchmarkFailed
from benchmarks.speed.report import shown

START, END = "<!-- bench:start -->", "<!-- bench:end -->"
_PANELS = {
    "mail": "mails a second",
    "noop-sqlite": "jobs a second",
    "noop-postgres": "jobs a second",
    "bulk": "recipients queued a second",
    "call": "notifications queued a second",
}
TABLE = {
    "Personalised mail": ("mail", "beside the best peer"),
    "The same, if peers borrow notify's renderer": ("mail", "beside the best peer given notify's renderer"),
    "The same, beside ready bytes and no queue": ("mail", "beside ready bytes and no queue"),
    "The same, with PostgreSQL as the store": ("mail", "PostgreSQL as the store beside SQLite"),
    "Mail with a tenant, a category and a cap": ("mail-tenant", "beside plain mail"),
    "Mail to a server that takes 50 ms, 32 connections": ("mail-slow", "beside 32 / 0.05 s"),
    "Empty jobs on SQLite": ("noop-sqlite", "sync beside sync"),
    "Empty jobs on Redis": ("noop-redis", "sync beside sync"),
    "Empty jobs on PostgreSQL": ("noop-postgres", "sync beside async"),
    "Empty async jobs on PostgreSQL": ("noop-postgres", "async beside async"),
    "`send_to_many`, 100,000 recipients": ("bulk", "beside a loop of .delay()"),
    "A worker's fan-out of a topic": ("topic", "rate beside send_to_many"),
    "One `notify()` on three channels": ("call", "beside three .delay() calls"),
    "Worker CPU for an inbox item": ("channels", "an inbox item beside one bare POST"),
    "For a webhook": ("channels", "a webhook beside one bare POST"),
    "For a Slack message": ("channels", "a Slack message beside one bare POST"),
    "For an SMS": ("channels", "a Vonage SMS beside one bare POST"),
    "For a mail through Postmark, in batches": ("channels", "a mail by Postmark beside one bare POST"),
    "For a mail through SendGrid": ("channels", "a mail by SendGrid beside one bare POST"),
    "For a mail through Mailgun": ("channels", "a mail by Mailgun beside one bare POST"),
    "For a mail through SES": ("channels", "a mail by SES beside one bare POST"),
    "For a push through FCM": ("channels", "a push by FCM beside one bare POST"),
    "For a push through APNs": ("channels", "a push by APNs beside one bare POST"),
    "For a Web Push": ("channels", "a push by Web Push beside one bare POST"),
    "For an empty job of a batch": ("channels", "a no-op member of a batch beside one bare POST"),
    "CPU of your own session that gets a row": ("sessions", "get, beside no notify"),
    "That updates one": ("sessions", "update, beside no notify"),
    "That deletes one": ("sessions", "delete, beside no notify"),
    "Peak memory, 16 mails with 24 MiB each": ("mail-large", "peak memory"),
}
"""The manual shows these, each a row's comparison. `make bench` prints many more."""
_RIVALS = {
    ("mail", "notify"): "on SQLite",
    ("mail-tenant", "notify plain"): "plain mail",
    ("topic", "notify send_to_many"): "`send_to_many`",
    ("channels", "aiohttp"): "one aiohttp POST",
    ("sessions", "no notify"): "without notify",
    **{("mail", f"{name} with notify's renderer and MIME"): name for name in ("Celery", "Dramatiq", "Taskiq")},
}
_OURS, _THEIRS = "#2563eb", "#a8b0bc"


def around_table(page):
    before, _, rest = (page.read_text() if page.exists() else "").partition(START)
    _, found, after = rest.partition(END)
    if not found:
        raise BenchmarkFailed(f"{page} needs the lines {START} and {END}, between which the table goes.")
    return before, after


def publish(results, page, image):
    before, after = around_table(page)
    page.write_text(f"{before}{START}\n{_table(results)}\n{END}{after}")
    _chart(results["rows"]).savefig(image, dpi=120)


def _table(results):
    lines = ["| Work | notify | Beside | Ratio |", "|---|--:|--:|--:|"]
    for work, (row, label) in TABLE.items():
        [judged] = [each for each in results["rows"][row]["comparisons"] if each["label"] == label]
        (_, ours), (rival, theirs) = judged["ours"], judged["beside"]
        rival = _RIVALS.get((row, rival), rival)
        beside = "" if theirs is None else f"{rival or 'the bound'}: {_plain(judged['figure'], theirs)}"
        lines.append(f"| {work} | {_plain(judged['figure'], ours)} | {beside} | {judged['shown'] if beside else ''} |")
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    footing = (
        f"Medians of {results['rounds']} rounds on {machine['cores']} cores of {machine['processor']} "
        f"with {machine['memory_gb']} GB. {versions}."
    )
    return "\n".join([*lines, "", footing])


def _plain(figure, value):
    return f"{value:,.0f} µs" if figure.endswith("_us") else shown(figure, value)


def _chart(rows):
    sizes = [len(rows[name]["medians"]) for name in _PANELS]
    figure = Figure(figsize=(9, 0.28 * sum(sizes) + 0.5 * len(sizes)), layout="constrained")
    for axes, (name, unit) in zip(figure.subplots(len(sizes), height_ratios=sizes), _PANELS.items(), strict=True):
        ranked = sorted((figures["per_second"], who) for who, figures in rows[name]["medians"].items())
        rates, names = zip(*ranked, strict=True)
        labels = [who.replace("aiosmtplib", "aiosmtplib: ready bytes, no queue") for who in names]
        bars = axes.barh(labels, rates, color=[_OURS if who.startswith("notify") else _THEIRS for who in names])
        axes.bar_label(bars, fmt="{:,.0f}", padding=4)
        axes.set_title(f"{rows[name]['title']}: {unit}", loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, max(rates) * 1.12))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return figure
