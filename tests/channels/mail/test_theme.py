import shutil

import pytest

from notify import Markdown
from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.renderer import THEME_FOLDER
from notify.errors import RenderError
from notify.i18n.locales import use_locale
from tests.support.mail_rendering import Page, Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, app_name="A&B <Shop>", url="https://shop.test")


def receipt():
    message = MailMessage().subject("<Paid>").greeting("Hi").panel("Note").action("View", "https://a.test/1")
    return message.table([["Lamp", 1, 96]] * 20, ["Item", "Qty", "Price"], align=["start", "center", "end"])


def test_styles_are_inlined_and_media_queries_kept(project):
    html = project.render(receipt()).html
    assert "#3d4fd6" in Page(html).style_of("button")
    for needed in [
        "prefers-color-scheme: dark",
        "max-width: 520px",
        '<!--[if mso]><table role="presentation" width="600"',
    ]:
        assert needed in html
    # Gmail clips at about 102 KB.
    assert len(html.encode()) < 15_000


def test_the_themes_punctuation_keeps_an_english_mail_ascii(project):
    html = project.render(receipt(), unsubscribe="https://a.test/u").html
    assert html.isascii()
    assert all(each in Page(html).text for each in ("If the “View” button", "<Shop> · Unsubscribe"))
    project.write("mail/themes/quoted.css", 'q:before { content: "“" }')
    assert 'content: "“"' in project.render(MailMessage().theme("quoted").line(Markdown("<q>a</q>"))).html


def test_the_frame(project):
    mail = project.render(receipt().preheader("<Soon>"))
    page = Page(mail.html)
    assert page.inside["title"] == ["<Paid>"]
    assert page.text.strip().startswith("<Soon>")
    assert "display: none" in page.style_of("preheader")
    assert page.values_of("href") == ["https://shop.test", "https://a.test/1", "https://a.test/1"]
    assert page.inside["a"] == ["A&B <Shop>", "View", "https://a.test/1"]
    assert mail.text.endswith("\n\n-- \nSent by A&B <Shop>\nhttps://shop.test\n")
    assert "Soon" not in mail.text
    assert "preheader" not in project.render(receipt()).html


def test_levels_colour_the_card_and_button(project):
    for message, colour in [(receipt(), "#3d4fd6"), (receipt().success(), "#14804a"), (receipt().error(), "#c9302c")]:
        page = Page(project.render(message).html)
        assert colour in page.style_of("button")
        assert colour in page.style_of("card")


def test_arabic_is_mirrored_and_translated(project):
    english = Page(project.render(receipt()).html)
    with use_locale("ar-EG"):
        arabic = Page(project.render(receipt().greeting("مرحبا").line("تم الدفع")).html)
    assert (english.values_of("dir", "table"), arabic.values_of("dir", "table")) == (["ltr"], ["rtl"])
    assert arabic.values_of("lang", "html") == ["ar-EG"]
    assert english.values_of("align")[-3:] == arabic.values_of("align")[:-4:-1] == ["left", "center", "right"]
    assert "text-align: right" in arabic.style_of("card")
    assert "إذا لم يعمل زر «View»" in arabic.text


def test_one_file_overrides_its_namesake(project):
    project.write("mail/button.html", '<a class="mine" href="{{ url }}">{{ label }}</a>')
    page = Page(project.render(receipt()).html)
    assert {"mine", "panel"} <= set(page.values_of("class"))
    assert "fallback" not in page.values_of("class")


def test_a_published_theme_renders_the_same_even_with_windows_line_endings(tmp_path):
    expected = Project(tmp_path, app_name="Shop").render(receipt())
    for path in shutil.copytree(THEME_FOLDER, tmp_path / "templates" / "mail").rglob("*.*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Project(tmp_path, app_name="Shop").render(receipt()) == expected


def test_a_named_stylesheet_lies_over_the_default(project):
    project.write("mail/themes/brand.css", ".button-primary { background-color: hotpink; }")
    style = Page(project.render(receipt().theme("brand")).html).style_of("button")
    assert "hotpink" in style
    assert "border-radius" in style
    assert "hotpink" not in project.render(receipt()).html
    with pytest.raises(RenderError, match=r"'barnd' is unknown.*themes/barnd\.css"):
        project.render(receipt().theme("barnd"))


def test_a_linked_stylesheet_is_not_loaded(project):
    sheet = project.write("linked.css", "h1 { color: hotpink }")
    project.write("mail/layout.html", f'<link rel="stylesheet" href="{sheet}">{{{{ content }}}}')
    assert "hotpink" not in project.render(receipt()).html


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("layout.html", "{{ content | upper }}", "lost"),
        ("layout.html", "{{ content }}{{ content | upper }}", "altered"),
        ("layout.html", "{{ content }}{{ content | replace('x', '') }}", "altered"),
        ("layout.html", "nothing", "lost"),
        ("layout.txt", "nothing", "lost"),
        ("layout.html", "{{ content }}{{ subject | upper }}", "not filter"),
        ("button.html", "{{ url }}{{ label | truncate(50) }}", "not filter"),
        ("button.html", "{{ label }}", "lost"),
    ],
)
def test_a_theme_that_mangles_or_drops_a_value_fails(project, name, source, cause):
    project.write(f"mail/{name}", source)
    with pytest.raises(RenderError, match=cause):
        project.render(receipt())
