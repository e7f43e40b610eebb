"""A message's tags, metadata and return path are checked, and reach its provider."""

from uuid import UUID

import pytest

from notify import Provider
from notify.errors import Fail, InvalidRoute, ProviderDown, UsageError
from tests.channels.mail.sending import a_message, channel_for, send
from tests.support.smtp_server import SmtpServer


def test_a_provider_gets_them_checked_and_as_text():
    class Keeper(Provider):
        async def send(self, mail, delivery):
            self.mail = mail

    message = a_message().tag(" invoice ").tag("paid").tag("invoice").return_path("Bounces <b@EXAMPLE.com>")
    message.metadata(order=1, note="two\nlines").metadata(order=7, self=UUID(int=1))
    send(channel_for(keeper := Keeper()), message=message)
    assert (keeper.mail.tags, keeper.mail.return_path) == (["invoice", "paid"], "b@example.com")
    assert keeper.mail.metadata == {"order": "7", "note": "two lines", "self": str(UUID(int=1))}


@pytest.mark.parametrize(
    "build",
    [
        lambda message: message.tag(" "),
        lambda message: message.tag(None),
        lambda message: message.tag("a\r\nb"),
        lambda message: message.tag("счёт"),
        lambda message: message.tag("x" * 129),
        lambda message: [message.tag(str(number)) for number in range(11)],
        lambda message: message.metadata(a=None),
        lambda message: message.metadata(a=[1]),
        lambda message: message.metadata(a="x" * 81),
        lambda message: message.metadata(**{"a b": 1}),
        lambda message: message.metadata(**{"x" * 21: 1}),
        lambda message: message.metadata(Notify_delivery_id=1),
        lambda message: [message.metadata(**{f"a{number}": 1}) for number in range(10)],
        lambda message: message.return_path(None),
    ],
)
def test_what_a_provider_would_refuse_raises_at_once(build):
    with pytest.raises(UsageError):
        build(a_message())


@pytest.mark.parametrize("address", ["", "nobody", "a@example.com>\r\nRCPT TO:<eve@example.com"])
def test_the_return_path_must_be_an_address(address):
    error = send(channel_for(), message=a_message().return_path(address))
    assert isinstance(error, InvalidRoute)
    assert "In return_path()" in str(error)


def test_smtp_takes_the_return_path_as_the_envelope_sender_and_shows_readers_no_label():
    with SmtpServer() as server:
        message = a_message().return_path("возврат@example.com").tag("churning").metadata(risk="churning")
        send(channel_for(server.url), message=message)
    [mail] = server.messages
    assert (mail.sender, mail.parsed["From"]) == ("возврат@example.com", "Shop <shop@example.com>")
    assert "SMTPUTF8" in mail.options
    assert b"churning" not in mail.raw


def test_a_refused_return_path_fails_its_own_mail_and_is_no_outage():
    with SmtpServer() as server:
        server.reply("MAIL", "553 5.7.1 Sender address rejected: not owned by user", times=2)
        own, usual = (
            send(channel_for(server.url), message=m) for m in (a_message().return_path("b@example.org"), None)
        )
    assert (type(own), type(usual)) == (Fail, ProviderDown)
    assert "b@example.org" in str(own)
