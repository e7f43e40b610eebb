"""Writes a full run's table into the manual, and draws its chart."""

from matplotlib.figure import Figure

from benchmarks.speed.processes import BenchmarkFailed
from benchmarks.speed.report import VERDICTS, shown

START, END = "<!-- bench:start -->", "<!-- bench:end -->"
_PANELS = {
    "mail": "mails a second",
    "noop-sqlite": "jobs a second",
    "noop-postgres": "jobs a second",
    "bulk": "recipients queued a second",
    "call": "notifications queued a second",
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
    lines = ["| Work | Compared | notify | Beside | Result | Target | |", "|---|---|--:|--:|--:|---|---|"]
    misses = []
    for row in results["rows"].values():
        for place, judged in enumerate(row["comparisons"]):
            (_, ours), (rival, theirs) = judged["ours"], judged["beside"]
            beside = "" if theirs is None else shown(judged["figure"], theirs)
            cells = [
                "" if place else row["title"],
                judged["label"],
                shown(judged["figure"], ours),
                f"{rival.replace('notify 1', 'at 1')}: {beside}" if rival else beside,
                f"**{judged['shown']}**",
                judged["target"] or "",
                VERDICTS[judged["met"]].lower(),
            ]
            lines.append(f"| {' | '.join(cells)} |")
        if "cache_misses" in (figures := row["medians"].get("notify", {})):
            misses.append(f"| {row['title']} | {figures['count']:,.0f} | {figures['cache_misses']:,.0f} |")
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    footing = (
        f"Medians of {results['rounds']} rounds on {machine['cores']} cores of {machine['processor']} "
        f"with {machine['memory_gb']} GB. {versions}."
    )
    return "\n".join([*lines, "", "| Work | Mails | Render cache misses |", "|---|--:|--:|", *misses, "", footing])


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
