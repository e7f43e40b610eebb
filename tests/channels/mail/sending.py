"""Drives the mail channel as the core does."""

import asyncio
import socket
import traceback

from notify.channels.base import Delivery
from notify.channels.mail.channel import MailChannel
from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.renderer import MailRenderer
from notify.errors import NotifyError
from notify.i18n.catalogs import Translator
from notify.wiring import mailers_of
from tests.support.smtp_server import REMOTE_NAME

ADA, BOB, EVE = "ada@example.com", "bob@example.com", "eve@example.com"
RENDERER = MailRenderer(templates=None, translator=Translator(None, "en"), app_name="Shop", url=None, link_schemes=())


def channel_for(*urls, sender="Shop <shop@example.com>", **named):
    return MailChannel(renderer=RENDERER, mailers=mailers_of({"default": urls, **named}), sender=sender)


def a_delivery(**changes):
    fields = {"id": "0648f1a2b3c4d5e6f708192a3b-1f.mail", "notification_id": "0648", "timeout": 20, **changes}
    return Delivery(notification="InvoicePaid", channel="mail", **fields)


def a_message():
    return MailMessage().line("Thank you.")


async def attempt(channel, route=ADA, message=None, delivery=None):
    """The receipt, or the error."""
    delivery = delivery or a_delivery()
    try:
        return await channel.send(route, channel.compose(route, message or a_message(), delivery), delivery)
    except NotifyError as error:
        return error


def run(channel, coroutine):
    async def then_close():
        try:
            return await coroutine
        finally:
            await channel.close()

    return asyncio.run(then_close())


def send(channel, route=ADA, message=None, delivery=None):
    return run(channel, attempt(channel, route, message, delivery))


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def all_text_of(error):
    """What a log or an error tracker could show, suppressed causes included."""
    text = ""
    while error is not None:
        text += repr(error) + "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__
    return text


def resolve_to_loopback(monkeypatch, name=REMOTE_NAME):
    """A host name that the channel takes for another machine, while connections stay on this one."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **named: resolve("127.0.0.1", *rest, **named))
    return name
