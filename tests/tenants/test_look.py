"""A tenant's name, logo and colour, in mail and in the portal."""

import random
import re

import pytest
from starlette.testclient import TestClient

from notify import ConfigurationError, MailMessage, PayloadError, Recipient, Tenancy, Tenant, Topic
from notify._util.colors import WHITE, contrast, readable, text_on
from notify.testing.conformance.samples import Reader
from notify.web import portal
from tests.support.shop import Note

ACME = {"name": "<b>Acme</b> & *Co*", "url": "https://acme.example/?a=1&b=2", "logo": "https://cdn.example/a.png"}


class Mailed(Note):
    channels = ("mail",)


def rendered(app, message, **profile):
    return app.mail_renderer.render(message, brand=app.mail_renderer.brand_of(Tenant(**profile)))


def test_the_look_is_the_tenants_and_stays_text(with_profiles):
    app, message = with_profiles(), MailMessage().action("Pay", "https://app.example/pay")
    mail = rendered(app, message, **ACME, color="#FE0")
    assert "Sent by &lt;b&gt;Acme&lt;/b&gt; &amp; *Co*" in mail.html
    assert 'src="https://cdn.example/a.png"' in mail.html
    assert 'href="https://acme.example/?a=1&amp;b=2"' in mail.html
    assert re.search(r"background-color: #ffee00[^>]*><a [^>]*color: #000000 !important", mail.html)
    assert mail.text.endswith("Sent by <b>Acme</b> & *Co*\nhttps://acme.example/?a=1&b=2\n")
    plain = app.mail_renderer.render(message)
    assert ("Sent by App" in plain.html, "Acme" in plain.html, "#ffee00" in plain.html) == (True, False, False)
    assert "Sent by App" in rendered(app, message, color="#000").html


def test_templates_get_the_tenants_name(with_profiles, tmp_path):
    (tmp_path / "templates").mkdir()
    for name in ("hello.md", "hello.html"):
        (tmp_path / "templates" / name).write_text("Welcome to {{ app_name }}")
        mail = rendered(with_profiles(), MailMessage().template(name), **ACME)
        assert "Welcome to &lt;b&gt;Acme" in mail.html


def test_5000_tenants_share_one_compiled_mail(with_profiles):
    app, message = with_profiles(), MailMessage().action("Pay", "https://app.example/pay")
    for number in range(5000):
        mail = rendered(app, message, name=f"T{number}", logo=f"https://cdn.example/{number}", color=f"#{number:06x}")
        assert f"background-color: #{number:06x}" in mail.html
    assert app.mail_renderer.cache_info().misses == 1


def test_text_is_readable_with_any_colour():
    numbers = random.Random(1)
    for color in ("#ffffff", "#000000", "#777777", *(f"#{numbers.getrandbits(24):06x}" for _ in range(300))):
        assert contrast(color, text_on(color)) >= 4.5
        assert all(contrast(readable(color, card), card) >= 4.5 for card in (WHITE, "#1b1e28"))
    assert (readable("#7a1fa2", WHITE), round(contrast("#777777", WHITE), 2)) == ("#7a1fa2", 4.48)


@pytest.mark.parametrize(
    "wrong",
    [
        {"color": "red; display: none"},
        {"url": "javascript:alert(1)"},
        {"logo": "https://a.example; script-src *"},
        {"logo": "https://user:hunter22@a.example/"},
        {"name": "x" * 201},
        {"slack_token": b"hunter22"},
        {"mail_url": "smtp://user:hunter22@a.example"},
    ],
)
def test_a_wrong_value_is_refused_and_not_repeated(wrong):
    with pytest.raises(ConfigurationError, match=next(iter(wrong))) as raised:
        Tenant(**wrong)
    assert "hunter22" not in str(raised.value)


def test_a_profile_is_neither_shown_nor_stored(with_profiles):
    with_profiles()
    tenant = Tenant(name="Acme", slack_token="hunter22")
    assert repr(tenant) == "Tenant(name='Acme')"
    with pytest.raises(PayloadError):
        Recipient(mail="ada@example.com").notify(Note(tenant, "mail"))
    with pytest.raises(ConfigurationError, match="sync function"):
        Tenancy(profile={})


def test_the_portal_has_the_look_and_works_without_it(with_profiles, profiles, apps_server):
    profiles[7] = Tenant(**ACME, color="#7a1fa2", slack_token="xoxb-hunter22")
    app = with_profiles(portal_url="https://testserver")
    with app.tenants.entered(7):
        Topic("news").subscribe(Reader("1"))
        Topic("news").notify(Mailed(), category="news")
    app.drain()
    text = apps_server.messages[0].parsed.get_body("plain").get_content()
    links = re.findall(r"https://testserver(/un\S+)", text)
    client = TestClient(portal(authenticate=lambda request: Reader("1"), categories={"news": "News"}))
    with app.tenants.entered(7):
        pages = [client.get("/preferences")]
    assert (len(links), "Slack" in pages[0].text) == (2, True)
    for page in (*pages, *map(client.get, links)):
        assert 'alt="&lt;b&gt;Acme&lt;/b&gt; &amp; *Co*"' in page.text
        assert ("--accent: #7a1fa2" in page.text, "hunter22" in page.text) == (True, False)
        assert page.headers["content-security-policy"].endswith("img-src 'self' https://cdn.example")
    profiles[7] = lambda: 1 / 0
    app.drain(advance=31)
    assert [(page.status_code, "Acme" in page.text) for page in map(client.post, links)] == [(200, False)] * 2


MACROS = "{% macro name() %}{{ app_name }}{% endmacro %}"
IMPORTED = "{% from 'macros.html' import name %}{{ name() }}"


def write(folder, files):
    (folder / "templates" / "mail").mkdir(parents=True)
    for name, text in files.items():
        (folder / "templates" / name).write_text(text)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ app_name | upper }}", ["ACME", "GLOBEX", "APP"]),
        ("{{ app_name[0] }}{{ app_name | length }}", ["A4", "G6", "A3"]),
        ("{{ 'yes' if app_name == 'Globex' else 'no' }}", ["no", "yes", "no"]),
        ("{{ _('By %(app)s', app=app_name) | length }}", ["7", "9", "6"]),
        ("{% set name %}{{ app_name }}{% endset %}{{ name[:2] }}", ["Ac", "Gl", "Ap"]),
        (IMPORTED, ["Acme", "Globex", "App"]),
        ("{% include 'name.html' without context %}", ["Acme", "Globex", "App"]),
        ('<meta content="{{ app_name }}">', [f'<meta content="{name}">' for name in ("Acme", "Globex", "App")]),
    ],
)
@pytest.mark.parametrize("file", ["footer.html", "layout.txt"])
def test_a_theme_file_may_work_with_the_name(with_profiles, tmp_path, file, source, expected):
    own = f"[{source}]" + ("{{ content }}" if file == "layout.txt" else "")
    write(tmp_path, {f"mail/{file}": own, "macros.html": MACROS, "name.html": "{{ app_name }}"})
    app, message = with_profiles(), MailMessage().line("Hello")
    for _ in range(2):
        mails = [*(rendered(app, message, name=name) for name in ("Acme", "Globex")), app.mail_renderer.render(message)]
        parts = [mail.text if file == "layout.txt" else mail.html for mail in mails]
        if "meta" in source and file == "footer.html":  # the HTML parser moves it out of the table
            assert [each in part for each, part in zip(expected, parts, strict=True)] == [True] * 3
        else:
            assert [f"[{each}]" in part for each, part in zip(expected, parts, strict=True)] == [True] * 3


@pytest.mark.parametrize("name", ["hello.md", "hello.html", "hello.txt"])
def test_an_imported_macro_has_the_tenants_name(with_profiles, tmp_path, name):
    write(tmp_path, {name: f"[{IMPORTED}]", "macros.html": MACROS})
    app, message = with_profiles(), MailMessage().template(name)
    assert "[App]" in app.mail_renderer.render(message).text
    assert ["[Acme]" in rendered(app, message, name=each).text for each in ("Acme", "Globex")] == [True, False]
    assert "[App]" in app.mail_renderer.render(message).text


def test_a_filtered_name_stays_text(with_profiles, tmp_path):
    write(tmp_path, {"mail/header.html": "<tr><td>{{ app_name | upper }}</td></tr>"})
    assert "&lt;B&gt;ACME&lt;/B&gt; &amp; *CO*" in rendered(with_profiles(), MailMessage().line("Hi"), **ACME).html


def test_a_theme_that_only_shows_the_look_is_still_compiled_once(with_profiles, tmp_path):
    header = '<tr><td style="color: {{ color }}">{% if app_name and not logo %}{{ app_name }}{% endif %}</td></tr>'
    button = '<a href="{{ url }}" class="{{ color | upper }}">{{ label }}</a>'
    write(tmp_path, {"mail/header.html": header, "mail/button.html": button})
    app, message = with_profiles(), MailMessage().action("Pay", "https://app.example/pay")
    for name in ("Acme", "Globex"):
        assert f">{name}</td>" in rendered(app, message, name=name, color="#123").html
    assert app.mail_renderer.cache_info().misses == 1


def test_a_preview_has_the_look_of_the_current_tenant(with_profiles, profiles):
    profiles["acme"] = Tenant(name="Acme")
    with with_profiles().tenants.entered("acme"):
        assert "Sent by Acme" in MailMessage().line("Hello").render().text
    assert "Sent by App" in MailMessage().line("Hello").render().text
