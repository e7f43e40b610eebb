"""The way out that a mail with a category must show, whatever its template or theme."""

import re
from html import escape

from notify.channels.mail.rendered import RenderedMail

_END = re.compile(r"</body\s*>|\Z", re.IGNORECASE)
_STYLE = "margin:24px 0;text-align:center;font:13px sans-serif"


def add_unsubscribe(mail: RenderedMail, url: str, label: str) -> None:
    if mail.html is not None and escape(url) not in mail.html:
        link = f'<p style="{_STYLE}"><a href="{escape(url)}" style="color:#636a7a">{escape(label)}</a></p>'
        mail.html = _END.sub(lambda end: link + end[0], mail.html, count=1)
    if url not in mail.text:
        mail.text = f"{mail.text.rstrip()}\n\n{label}: {url}\n"
    if all(name.lower() != "list-unsubscribe" for name, _ in mail.headers):
        mail.headers += [("List-Unsubscribe", f"<{url}>"), ("List-Unsubscribe-Post", "List-Unsubscribe=One-Click")]
