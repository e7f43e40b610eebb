from pathlib import Path

from notify import MailMessage, configure
from notify.channels.mail.render.renderer import THEME_FOLDER


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_it_copies_the_whole_theme_to_where_the_renderer_looks(notify):
    configure(templates="views")
    assert notify("publish").code == 0
    assert contents("views/mail") == contents(THEME_FOLDER)
    Path("views/mail/footer.html").write_text("<p>My own footer</p>")
    assert "My own footer" in MailMessage().line("Hello").render().html


def test_edits_are_kept_unless_forced(notify):
    notify("publish")
    footer = Path("templates/mail/footer.html")
    footer.write_text("mine")
    Path("templates/mail/header.html").unlink()

    rows = notify("publish").rows

    assert footer.read_text() == "mine"
    assert ["kept", str(footer)] in rows
    assert ["copied", "templates/mail/header.html"] in rows
    assert ["same", "templates/mail/layout.html"] in rows
    assert ["replaced", str(footer)] in notify("publish", "--force").rows
    assert contents("templates/mail") == contents(THEME_FOLDER)


def test_only_the_named_files(notify):
    assert "Did you mean 'footer.html'?" in notify("publish", "header.html", "footer").error
    notify("publish", "themes/default.css")
    assert list(contents("templates/mail")) == [Path("themes/default.css")]


def test_a_folder_that_cannot_be_made(notify, write_file):
    write_file("templates")
    assert "cannot be written" in notify("publish").error
