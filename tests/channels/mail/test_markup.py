from dataclasses import asdict
from decimal import Decimal
from types import SimpleNamespace

import pytest

from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.fragments import Markdown
from notify.channels.text import Link
from notify.errors import UsageError
from tests.support.mail_rendering import Page, Project


@pytest.fixture
def show(tmp_path):
    project = Project(tmp_path)
    return lambda markdown: project.render(MailMessage().line(markdown))


def test_fields_work_as_in_str_format(show):
    source = "{} {.name} {total:,.2f} {row[0]!r} {{x}} {n:0{width}}"
    args = ("a", SimpleNamespace(name="Ada"))
    kwargs = {"total": Decimal("1234.5"), "row": ["r"], "n": 7, "width": 3}
    assert show(Markdown(source).format(*args, **kwargs)).text == source.format(*args, **kwargs) + "\n"


def test_source_is_live_and_values_are_not(show):
    page = Page(show(Markdown("Paid **{}**").format("*a* <b> {}")).html)
    assert page.inside["strong"] == ["*a* <b> {}"]


def test_markdown_nests(show):
    page = Page(show(Markdown("{} and *{}*").format(Markdown("**{}**").format("a"), "b")).html)
    assert (page.inside["strong"], page.inside["em"]) == (["a"], ["b"])


def test_a_link_stays_live_even_after_an_exclamation_mark(show):
    mail = show(Markdown("Go!{} or {}").format(Link("https://a.test/?a=1&b=2", "*here*"), Link("https://b.test")))
    assert Page(mail.html).values_of("href") == ["https://a.test/?a=1&b=2", "https://b.test"]
    assert mail.text == "Go!*here* (https://a.test/?a=1&b=2) or https://b.test\n"


def test_a_link_may_be_the_target_or_label_of_another(show):
    link = Link("https://a.test", "label")
    page = Page(show(Markdown("[x]({0}) [{0}](https://b.test)").format(link)).html)
    assert (page.values_of("href"), page.inside["a"]) == (["https://a.test", "https://b.test"], ["x", "label"])


def test_it_can_be_rebuilt_from_its_fields(show):
    assert show(Markdown(**asdict(Markdown("**{}**").format("*a*")))).text == "*a*\n"


def test_it_cannot_be_mixed_with_text():
    with pytest.raises(TypeError):
        Markdown("**a**") + "user text"
    with pytest.raises(UsageError, match="plain string"):
        _ = f"{Markdown('**a**')} user text"


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Markdown("{} {}").format(1), "no value"),
        (lambda: Markdown("{name}").format(), "no value.*name"),
        (lambda: Markdown("{").format(), "cannot be formatted"),
        (lambda: Markdown("{}").format(1).format(2), "formatted already"),
        (lambda: Markdown("**{}**", "value"), r"\.format\(value\)"),
        (lambda: Markdown("\x0e"), "control characters"),
        (lambda: Markdown(None), "takes a str"),
    ],
)
def test_mistakes(mistake, cause):
    with pytest.raises(UsageError, match=cause):
        mistake()
