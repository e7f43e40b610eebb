"""Attachments, quoted addresses and mails without a To, from the send call to each provider."""

import io
import tempfile
import threading
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from email import message_from_bytes, policy

import pytest
from django.core.files import File
from django.utils.functional import lazystr

from notify import Mailable, MailMessage, Notification, Recipient
from notify.channels.mail.attachments import MAX_ATTACHMENT_BYTES, read_files
from notify.channels.mail.outgoing import checked_mailbox
from notify.errors import InvalidRoute, RenderError, UsageError
from tests.channels.mail.sending import ADA, BOB, EVE, a_delivery, a_message, channel_for, send
from tests.support import smtp_server
from tests.support.mailgun_server import MailgunServer
from tests.support.postmark_server import PostmarkServer
from tests.support.resend_server import ResendServer
from tests.support.sendgrid_server import SendGridServer
from tests.support.ses_server import SesServer

INVITATION = "BEGIN:VCALENDAR\r\nMETHOD:REQUEST\r\nX-WR-CALNAME:Café\r\nEND:VCALENDAR\r\n".encode()
TABLE = "name\r\nZoë\r\n"
TARO = '"taro..k"@example.com'
SERVERS = {
    "smtp": smtp_server.SmtpServer,
    "ses": SesServer,
    "mailgun": MailgunServer,
    "sendgrid": SendGridServer,
    "postmark": PostmarkServer,
    "resend": ResendServer,
}


@dataclass
class Invitation(Notification):
    guests: list[str]

    def via(self, recipient):
        return ["mail"]

    def to_mail(self, recipient):
        mail = a_message().to([]).bcc(self.guests).attach(io.BytesIO(INVITATION), "visit.ics")
        return mail.attach_data(lambda: TABLE, lazystr("guests.csv"))


def arrived(name, mail):
    """Return who gets the mail, the addresses that it shows, and each file's type and bytes."""
    if name == "postmark":
        files = [(file["ContentType"], b64decode(file["Content"])) for file in mail["Attachments"]]
        return mail["Bcc"].split(", "), [mail["To"]] if "To" in mail else [], files
    if name == "resend":
        return mail["to"], mail["to"][1:], [(f["content_type"], b64decode(f["content"])) for f in mail["attachments"]]
    if name == "sendgrid":
        others = [box for each in mail["personalizations"] for box in each["to"][1:]]
        files = [(file["type"], b64decode(file["content"])) for file in mail["attachments"]]
        return SendGridServer.recipients_of(mail), others, files
    if name == "smtp":
        # The server's parser takes the quotes off.
        recipients, parsed = [checked_mailbox(each).address for each in mail.recipients], mail.parsed
    else:
        content = mail["message"][0] if name == "mailgun" else b64decode(mail["Content"]["Raw"]["Data"])
        recipients, parsed = SERVERS[name].recipients_of(mail), message_from_bytes(content, policy=policy.default)
    assert (parsed["To"], parsed["Bcc"]) == ("undisclosed-recipients:;", None)
    files = [(f["Content-Type"].replace('"', ""), f.get_payload(decode=True)) for f in parsed.iter_attachments()]
    return recipients, [], files


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize("name", SERVERS)
def test_files_and_blind_copies_reach_each_provider(make_app, name, snapshot):
    types = ["text/calendar; method=REQUEST; charset=utf-8", "text/csv; charset=utf-8"]
    if name == "sendgrid":
        types = ["text/calendar; method=REQUEST", "application/octet-stream"]
    with SERVERS[name]() as server:
        url = server.url() if callable(server.url) else server.url
        app = make_app(sandbox=False, mail_url=url, mail_from="shop@example.com")
        app.suppressions.add(EVE)
        Recipient(mail="host@example.com").notify(Invitation([ADA, EVE, "taro..k@example.com"]), snapshot=snapshot)
        app.drain()
        mails = [arrived(name, mail) for mail in server.messages]
    [record] = app.deliveries()
    assert (record.state, record.route) == ("sent", f"{ADA}, {EVE}, {TARO}")
    assert f"{EVE} is suppressed" in record.reason
    assert [address for recipients, _, _ in mails for address in recipients] == [ADA, TARO]
    for _, shown, files in mails:
        assert (shown, files) == ([], [*zip(types, [INVITATION, TABLE.encode()], strict=True)])


@pytest.mark.parametrize(("guests", "reason"), [([], "no_route"), ([EVE], "suppressed")])
def test_a_mail_with_no_copy_to_send_is_skipped(app, guests, reason):
    app.suppressions.add(EVE)
    Recipient(mail=ADA).notify(Invitation(guests))
    app.drain()
    assert [(record.state, record.reason) for record in app.deliveries()] == [("skipped", reason)]


@pytest.mark.parametrize("missing", [None, "", [""]])
def test_a_missing_address_does_not_send_the_copy_alone(missing):
    assert channel_for().route_in(a_message().to(missing).bcc(BOB)) == []


def test_a_mail_of_copies_fails_if_nobody_gets_it():
    with PostmarkServer() as server:
        server.inactive = {ADA, BOB}
        error = send(channel_for(server.url), [ADA, BOB], a_message().to([]).bcc([ADA, BOB]))
    assert isinstance(error, InvalidRoute) and f"Not sent to {ADA}, {BOB}" in str(error)


@pytest.mark.parametrize(("guests", "is_personal"), [([ADA], True), ([BOB], False), ([ADA, BOB], False)])
def test_only_the_recipient_gets_their_unsubscribe_link(make_app, guests, is_personal):
    app = make_app(url="https://example.com", portal_url="https://example.com/notify", secret_key="k" * 40)
    Recipient(mail=ADA).notify(Invitation(guests), category="news")
    app.drain()
    [kept] = app.sandbox.messages()
    assert (b"List-Unsubscribe" in kept.files["eml"].read_bytes()) == is_personal


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("taro..k@Example.com", TARO),
        (TARO, TARO),
        (f"Taro <{TARO}>", TARO),
        ("taro.@example.com", '"taro."@example.com'),
        ('"ada"@example.com', ADA),
    ],
)
def test_an_address_has_quotes_just_if_it_needs_them(given, sent):
    assert checked_mailbox(given).address == sent


@pytest.mark.parametrize("given", ['"a b"@example.com', '"a,b"@example.com', '""@a.com', "..@a.com", "a..b@x"])
def test_quotes_do_not_excuse_other_faults(given):
    with pytest.raises(InvalidRoute, match=given):
        checked_mailbox(given)


@pytest.mark.parametrize(
    ("name", "given", "data", "expected"),
    [
        ("a.ICS", None, b"BEGIN:VCALENDAR\nmethod:cancel\n", "text/calendar; method=CANCEL"),
        ("a.ics", None, b"BEGIN:VCALENDAR\nX-METHOD:REQUEST\n", "text/calendar"),
        ("a", "text/calendar; method=PUBLISH", INVITATION, "text/calendar; method=PUBLISH; charset=utf-8"),
        ("a.csv", None, TABLE.encode("utf-8-sig"), "text/csv; charset=utf-8"),
        ("a.csv", None, TABLE.encode("cp1252"), "text/csv"),
        ("a.csv", "text/csv; Charset=koi8-r", TABLE.encode(), "text/csv; Charset=koi8-r"),
        ("a.pdf", None, TABLE.encode(), "application/pdf"),
    ],
)
def test_a_type_gets_the_parameters_that_it_lacks(name, given, data, expected):
    assert read_files(MailMessage().attach_data(data, name, given).files)[0].content_type == expected


def test_a_file_object_is_read_whole_for_every_mail(tmp_path):
    (path := tmp_path / "guests.csv").write_bytes(TABLE.encode())
    closed_in_django = File(None, str(path))
    with path.open("rb") as binary, path.open(encoding="utf-8") as text, tempfile.TemporaryFile("w+b") as written:
        written.write(TABLE.encode())
        message = MailMessage().attach(written, "guests.csv").attach(io.StringIO(TABLE), "guests.csv")
        for file in (binary, text, closed_in_django) * 2:
            message.attach(file)
    assert [(file.filename, file.data) for file in read_files(message.files)] == [("guests.csv", TABLE.encode())] * 8
    with pytest.raises(UsageError, match="is closed"):
        message.attach(binary)


class Stream:
    def __init__(self, *chunks):
        self.chunks = list(chunks)

    def read(self, size):
        return self.chunks.pop(0) if self.chunks else b""


def test_a_stream_is_read_once_and_no_further_than_the_limit():
    stream = Stream(b"a", b"b")
    assert MailMessage().attach(stream, "a.bin").files[0].content == b"ab"
    with pytest.raises(UsageError, match="has been read already"):
        MailMessage().attach(stream, "a.bin")
    message = MailMessage().attach(stream := Stream(bytes(MAX_ATTACHMENT_BYTES + 1), b"more"), "a.bin")
    with pytest.raises(RenderError, match="over the limit"):
        read_files(message.files)
    assert stream.chunks == [b"more"]


def test_a_functions_error_is_not_made_final():
    def download():
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        channel_for().compose(ADA, a_message().attach_data(download, "a.pdf"), a_delivery())


@pytest.mark.parametrize("snapshot", [False, True])
def test_an_address_that_has_opted_out_is_left_out_alone(make_app, snapshot):
    with PostmarkServer() as server:
        app = make_app(sandbox=False, mail_url=server.url, mail_from="shop@example.com")
        Recipient(mail=BOB).notification_preferences.disable("news")
        for guests in ([ADA, BOB, EVE], [BOB]):
            Recipient(mail="host@example.com").notify(Invitation(guests), category="news", snapshot=snapshot)
        app.drain()
    assert [mail["Bcc"] for mail in server.messages] == [f"{ADA}, {EVE}"]
    outcomes = {(record.state, record.reason) for record in app.deliveries()}
    assert outcomes == {("sent", f"opted_out: {BOB}"), ("skipped", "opted_out")}


@dataclass
class Announcement(Mailable):
    is_bcc_only: bool

    def build(self):
        return (a_message().to([]) if self.is_bcc_only else a_message()).bcc(BOB)


@pytest.mark.parametrize(("is_bcc_only", "outcome"), [(True, ("sent", BOB)), (False, ("skipped", None))])
def test_a_mailable_sent_to_an_empty_list_goes_only_if_it_asks_to(app, is_bcc_only, outcome):
    Announcement(is_bcc_only).send([])
    app.drain()
    assert [(record.state, record.route) for record in app.deliveries()] == [outcome]


def test_an_empty_to_does_not_send_a_cc_alone():
    assert channel_for().route_in(a_message().to([]).cc(ADA).bcc(BOB)) == []


def test_sendgrid_is_told_that_an_event_is_cancelled():
    message = a_message().attach_data(INVITATION.replace(b"REQUEST", b"CANCEL"), "visit.ics")
    with SendGridServer() as server:
        send(channel_for(server.url()), ADA, message)
    assert server.messages[0]["attachments"][0]["type"] == "text/calendar; method=CANCEL"


def test_deliveries_that_share_a_file_object_each_get_all_of_it():
    both_rewound = threading.Barrier(2)

    class Shared(io.BufferedReader):
        def seek(self, position):
            super().seek(position)
            with suppress(threading.BrokenBarrierError):
                both_rewound.wait(0.2)

    with Shared(io.BytesIO(b"terms")) as file, ThreadPoolExecutor(2) as threads:
        contents = threads.map(lambda _: MailMessage().attach(file, "terms.pdf").files[0].content, range(2))
        assert list(contents) == [b"terms", b"terms"]
