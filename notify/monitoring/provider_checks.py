"""Asks each channel to reach its provider, without sending."""

import inspect
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress

from notify.channels.base import Channel
from notify.errors import NotConfigured
from notify.jobs.verdicts import describe
from notify.monitoring.findings import Examined, Finding
from notify.monitoring.wording import counted
from notify.redaction import redact

PATIENCE = 30.0
"""Seconds for all the providers, which are asked at once."""

# With any of these set, the channel is meant to work.
_SIGNS_OF_USE = {"mail": ("mail_url", "mailers"), "slack": ("slack_token",), "sms": ("vonage_key", "vonage_secret")}


def providers(app: Examined, waiting: Counter[str]) -> Iterator[Finding]:
    """`waiting` counts each channel's queued deliveries."""
    answers = {
        name: (app.loop if channel.keeps_connections else app.user_loop).submit(_ask(channel))
        for name, channel in app.channels.items()
        if type(channel).check is not Channel.check and not (channel.outbound and app.sandbox.enabled)
    }
    deadline = time.monotonic() + PATIENCE
    for name, channel in app.channels.items():
        if name in answers:
            wait([answers[name]], max(deadline - time.monotonic(), 0))
            yield _finding(app, name, answers[name], waiting[name])
        elif channel.outbound and (name in _SIGNS_OF_USE or name in app.settings.channels):
            why = "the sandbox is on" if app.sandbox.enabled else f"{type(channel).__name__} has no check()"
            yield Finding(name, "note", f"Not checked, since {why}.")
    for name in sorted(waiting.keys() - app.channels.keys()):
        yield Finding(
            name,
            "fail",
            f"It has {counted(waiting[name], 'job')} queued, but this app has no such channel. "
            "Register it with configure(channels={...}), or name the right module with --app.",
        )


async def _ask(channel: Channel) -> object:
    answer = channel.check()
    return await answer if inspect.isawaitable(answer) else answer


def _finding(app: Examined, name: str, answer: Future[object], waiting: int) -> Finding:
    if answer.cancel():
        return Finding(name, "fail", f"The provider gave no answer in {PATIENCE:g} s.")
    secrets = list(app.secrets)
    with suppress(Exception):  # a user's channel may expect a route
        secrets += app.channels[name].secrets(None)
    try:
        return Finding(name, "ok", redact(str(answer.result() or "Its check passed."), secrets))
    except NotConfigured as error:
        return _unconfigured(app, name, describe(error, secrets), waiting)
    except Exception as error:
        return Finding(name, "fail", describe(error, secrets))


def _unconfigured(app: Examined, name: str, why: str, waiting: int) -> Finding:
    if name not in app.settings.channels and any(getattr(app.settings, s) for s in _SIGNS_OF_USE.get(name, ())):
        return Finding(name, "fail", why)
    if not waiting:
        return Finding(name, "note", why)
    message = f"It has {counted(waiting, 'job')} queued. {why}"
    last = app.deliveries(channel=name, state="sent", limit=1) if name == "slack" else []
    if last and (last[0].route or "").startswith("webhook "):
        return Finding(name, "warn", f"{message} The last one went by webhook.")
    return Finding(name, "fail", message)
