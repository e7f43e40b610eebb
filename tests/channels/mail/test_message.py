import subprocess
import sys

import pytest

from notify.channels.mail.attachments import MAX_ATTACHMENT_BYTES
from notify.channels.mail.message import MailMessage, default_subject
from notify.channels.mail.outgoing import Attachment, Mailbox
from notify.channels.mail.render.fragments import Markdown
from notify.channels.text import Link
from notify.errors import RenderError, UsageError
from tests.support.mail_rendering import Page, Project


@pytest.fixture(autouse=True)
def project(tmp_path):
    project = Project(tmp_path)
    with project.activate():
        yield project


@pytest.mark.processes
def test_building_a_message_and_a_renderer_imports_nothing_heavy():
    script = """
import sys
from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.renderer import MailRenderer, Translator
MailMessage().line("a").table([[1]])
MailRenderer(templates=None, translator=Translator(None, "ar"), app_name=None, url=None, link_schemes=())
print(sorted({"jinja2", "markdown", "css_inline", "babel"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_the_text_part_of_a_full_mail():
    mail = (
        MailMessage()
        .salutation("Regards,\nAcme")
        .lines(["One.", Link("https://a.test", "Two")])
        .table([["Lamp", 2], ["Notebook", 10], [None, 0]], ["Item", "Qty"], align=["start", "end"])
        .panel("Ships Monday.")
        .action("View", "https://a.test/1")
        .lines("Last.")
        .greeting("Hello Ada,")
        .render()
    )
    assert mail.text == (
        "Hello Ada,\n\nOne.\n\nTwo (https://a.test)\n\n"
        "Item      Qty\n--------  ---\nLamp        2\nNotebook   10\n            0\n\n"
        "Ships Monday.\n\nView: https://a.test/1\n\nLast.\n\nRegards,\nAcme\n"
    )
    assert Page(mail.html).inside["h1"] == ["Hello Ada,"]
    assert "Regards,<br>\nAcme" in mail.html


def test_an_empty_message_renders():
    mail = MailMessage().line("").table([]).render()
    assert (mail.subject, mail.text, Page(mail.html).text.strip()) == ("Notification", "\n", "")


def test_one_markdown_line_cannot_swallow_the_next():
    mail = MailMessage().line(Markdown("```")).line("plain").line(Markdown("```")).render()
    assert "plain" in Page(mail.html).inside["p"]


@pytest.mark.parametrize(
    ("name", "subject"),
    [
        ("InvoicePaid", "Invoice Paid"),
        ("SMSCodeSent", "SMS Code Sent"),
        ("Enable2FA", "Enable 2FA"),
        ("_order_shipped", "order shipped"),
        ("Outer.СчётОплачен", "Счёт Оплачен"),
    ],
)
def test_default_subject(project, name, subject):
    assert default_subject(name) == project.render(MailMessage(), name=name).subject == subject


def test_a_line_break_in_a_header_becomes_a_space():
    text = "a\r\nBcc: x\u2028y\n"
    mail = MailMessage().subject(text).from_("a@a.test", text).header("X-Note", text).render()
    assert {mail.subject, mail.sender.name, mail.headers[0][1]} == {"a Bcc: x y"}


def test_addresses():
    a, b = "a@a.test", "b@b.test"
    message = MailMessage().to(a, "A").to(b).cc([a, (b, "B")]).bcc({a: "A"}).bcc([a, b]).reply_to((a, "A")).mailer("m")
    mail = message.render()
    assert mail.to == message.recipients == [Mailbox(a, "A"), Mailbox(b)]
    assert mail.cc == [Mailbox(a), Mailbox(b, "B")]
    assert mail.bcc == [Mailbox(a, "A"), Mailbox(a), Mailbox(b)]
    assert (mail.reply_to, mail.mailer) == ([Mailbox(a, "A")], "m")
    mail.to.clear()
    assert len(message.recipients) == 2


def test_the_last_priority_wins():
    assert MailMessage().priority(5).priority("high").render().headers == [("X-Priority", "1"), ("Importance", "high")]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([[{"a": 1, "b": 2}, {"b": 4, "a": 3}]], "a  b\n-  -\n1  2\n3  4\n"),
        ([[{"a": 1, "b": 2}], ["b"]], "b\n-\n2\n"),
        ([[{"a": 1, "b": 2}], ["X", "Y"]], "X  Y\n-  -\n1  2\n"),
        ([{"Plan": "Pro", "Seats": 5}], "Plan   Pro\nSeats  5\n"),
        ([(iter([n, "a\nb"]) for n in (1, 22))], "1   a b\n22  a b\n"),
        ([[["日本", "x"], ["abcde", "%s"]]], "日本   x\nabcde  %s\n"),
        ([[["x" * 80, 1], ["y", 2]], ["A", "B"]], f"A: {'x' * 80}\nB: 1\n\nA: y\nB: 2\n"),
        ([[[Link("https://a.test", "a"), Markdown("**b** | c")]]], "a (https://a.test)  b | c\n"),
    ],
)
def test_tables(arguments, text):
    assert MailMessage().table(*arguments).render().text == text


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda m: m.line(None), "not None"),
        (lambda m: m.line(["a"]), "not list"),
        (lambda m: m.subject(Markdown("a")), "plain text"),
        (lambda m: m.to(5), "mail address"),
        (lambda m: m.to(["a@a.test"], "A"), "one address"),
        (lambda m: m.header("X: y", "z"), "header name"),
        (lambda m: m.priority(0), "1 .highest. to 5"),
        (lambda m: m.theme("../x"), "mail/themes"),
        (lambda m: m.template("a"), r"\.md, \.html, \.mjml or \.txt"),
        (lambda m: m.template("a.md").template("b.md"), "one template"),
        (lambda m: m.table([[1], [1, 2]]), "equally long"),
        (lambda m: m.table(["ab"]), "lists of cells"),
        (lambda m: m.table([{"a": 1, "b": 2}], ["b", "typo"]), "keys of its rows"),
        (lambda m: m.table([[1]], align=["middle"]), "align"),
        (lambda m: m.action("a", "https://a.test", color="pink"), "color"),
        (lambda m: m.attach(b"bytes"), "attach_data"),
        (lambda m: m.attach_data("text", "a.txt"), "takes bytes"),
        (lambda m: m.embed(b"x"), "needs an image"),
        (lambda m: m.embed(b"x", "a>.png"), "ASCII"),
        (lambda m: m.embed(b"x", "a.png").embed(b"y", "a.png"), "another name"),
    ],
)
def test_mistakes_raise_at_the_call(mistake, cause):
    with pytest.raises(UsageError, match=cause):
        mistake(MailMessage())


def test_a_file_is_read_at_render(tmp_path):
    message = MailMessage().attach(tmp_path / "счёт.pdf").attach_data(bytearray(b"z"), "a.csv.gz")
    with pytest.raises(RenderError, match=r"счёт\.pdf does not exist"):
        message.render()
    (tmp_path / "счёт.pdf").write_bytes(b"pdf")
    assert message.render().attachments == [
        Attachment("счёт.pdf", "application/pdf", b"pdf"),
        Attachment("a.csv.gz", "application/gzip", b"z"),
    ]
    with pytest.raises(RenderError, match="not a regular file"):
        MailMessage().attach(tmp_path).render()


def test_the_size_limit_counts_all_files(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(MAX_ATTACHMENT_BYTES)
    message = MailMessage().attach(tmp_path / "big")
    assert len(message.render().attachments[0].data) == MAX_ATTACHMENT_BYTES
    with pytest.raises(RenderError, match="25 MiB"):
        message.attach_data(b"x", "x").render()


def test_an_embedded_image_is_shown_where_it_was_added(project):
    mail = MailMessage().line("a").embed(project.write("мой график.png", b"png"), alt="Sales").line("b").render()
    [image] = mail.attachments
    assert Page(mail.html).values_of("src") == [f"cid:{image.content_id}"]
    assert image == Attachment("мой график.png", "image/png", b"png", "image-1")
    assert mail.text == "a\n\n[Sales]\n\nb\n"


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.md", "![Logo](cid:logo.png)"),
        ("a.md", "![Logo](cid:{{ 'logo.png' }})"),
        ("a.html", "<img src='cid:logo.png'>"),
        ("mail/header.html", '<tr><td><img src="cid:logo.png"></td></tr>'),
    ],
)
def test_an_image_that_a_template_shows_is_shown_once(project, name, source):
    project.write(name, source)
    message = MailMessage() if name.startswith("mail/") else MailMessage().template(name)
    with pytest.raises(RenderError, match=r"cid:logo\.png, but no embed"):
        message.render()
    mail = message.embed(b"png", "logo.png").render()
    assert Page(mail.html).values_of("src") == ["cid:logo.png"]
    assert mail.attachments[0].content_id == "logo.png"


def test_an_image_that_cannot_be_shown_is_attached(project):
    project.write("a.txt", "text")
    mail = MailMessage().template("a.txt").embed(b"png", "a.png").render()
    assert mail.attachments == [Attachment("a.png", "image/png", b"png")]


def test_a_name_that_looks_like_an_address_never_becomes_a_recipient():
    with pytest.raises(UsageError, match="could be two addresses"):
        MailMessage().to(("ada@example.com", "eve@example.com"))
    assert MailMessage().to(("ada@example.com", "Ada @ home")).recipients == [Mailbox("ada@example.com", "Ada @ home")]
