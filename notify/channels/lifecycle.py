"""The event loop that a channel's async code runs on, and the closing of channels."""

import inspect
import logging
from concurrent.futures import wait
from typing import TYPE_CHECKING

from notify._util.text import redact
from notify._util.threads import LoopThread
from notify.channels.base import Channel

if TYPE_CHECKING:
    from notify.app import App

log = logging.getLogger("notify")
_CLOSE_SECONDS = 2.0


def loop_of(app: "App", channel: Channel) -> LoopThread:
    """The loop is the same on every path, because a client works only on the loop that made it."""
    return app.loop if channel.keeps_connections else app.user_loop


def _needs_closing(channel: Channel) -> bool:
    return getattr(channel.close, "__func__", None) is not Channel.close


def note_use(app: "App", channel: Channel) -> None:
    """Start the loop on which a channel that sends outside a worker will be closed."""
    if _needs_closing(channel):
        _ = loop_of(app, channel).loop


def close_channels(app: "App") -> None:
    """Close them side by side. Every delivery starts a loop, so with none started there is nothing to close."""
    started = [loop for loop in (app.loop, app.user_loop) if loop.started]
    closing = {}
    for name, channel in app.channels.items():
        if started and _needs_closing(channel):
            # Nothing lives on a loop that never ran, and no thread can start while the interpreter exits.
            loop = own if (own := loop_of(app, channel)) in started else started[0]
            if not loop.is_current:
                closing[loop.submit(_close(app, name, channel))] = name
    for late in wait(closing, _CLOSE_SECONDS).not_done:
        log.warning("The channel %r did not close within %g s.", closing[late], _CLOSE_SECONDS)


async def _close(app: "App", name: str, channel: Channel) -> None:
    try:
        try:
            step = None if inspect.iscoroutinefunction(channel.close) else app.threads.run(channel.close)
        except RuntimeError:  # the interpreter is exiting
            step = None
        result = channel.close() if step is None else await step
        if inspect.isawaitable(result):
            await result
    except Exception as error:
        log.warning(
            "The channel %r could not be closed: %s: %s", name, type(error).__name__, redact(str(error), app.secrets)
        )
