"""The same mail the usual way: Jinja2, Markdown, css-inline and EmailMessage, each set up once."""

import threading
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from pathlib import Path

import css_inline
import jinja2
import markdown
from markupsafe import Markup

from benchmarks.speed.mail.content import APP_NAME, APP_URL, SENDER, TEMPLATES, shape_for, values_for

_THEME = Path(__file__).parents[3] / "templates"

_jinja = jinja2.Environment(
    loader=jinja2.FileSystemLoader([TEMPLATES, TEMPLATES / "peers", _THEME]),
    autoescape=jinja2.select_autoescape(["html", "md"]),
    auto_reload=False,
    trim_blocks=True,
)
_jinja.globals.update(
    _=lambda text, **values: text % values,
    # The button's HTML goes in after Markdown, which spares parsing it.
    button=lambda label, url: "BUTTON",
    app_name=APP_NAME,
    app_url=APP_URL,
    locale="en",
    direction="ltr",
    level="primary",
    css=Markup((_THEME / "mail/themes/default.css").read_text()),
)
_compiled = {name: _jinja.get_template(name) for name in _jinja.list_templates(["html", "md", "txt"])}
_inliner = css_inline.CSSInliner(style_tags="inline", link_tags="keep", keep_uninlined_css="at_rules")


class _Kept(threading.local):
    def __init__(self):
        self.markdown = markdown.Markdown(extensions=["tables"], output_format="html")


_kept = _Kept()


def mail_bytes(user, mix):
    shape = shape_for(user, mix)
    values = values_for(user, shape)
    text = _compiled["mail/layout.txt"].render(content=_compiled[f"{shape}.txt"].render(values))
    message = EmailMessage(SMTP)
    message["Date"] = formatdate()
    message["From"] = f"{APP_NAME} <{SENDER}>"
    message["To"] = user.email
    message["Subject"] = values["subject"]
    message["Message-ID"] = f"<{user.id}@example.com>"
    # As notify does, and faster than the default, which tries quoted-printable first.
    message.set_content(text, cte="base64")
    message.add_alternative(_html(shape, values), subtype="html", cte="base64")
    return message.as_bytes()


def _html(shape, values):
    content = _kept.markdown.reset().convert(_compiled[f"{shape}.md"].render(values))
    button = _compiled["mail/button.html"].render(label="View invoice", url=values["url"], color="primary")
    content = content.replace("<p>BUTTON</p>", button)
    return _inliner.inline(_compiled["mail/layout.html"].render(content=Markup(content), subject=values["subject"]))
