"""The way out that a mail with a category must show, whatever its template or theme."""

import re
from dataclasses import replace
from html import escape

from notify.channels.links import has_personal_link, without_personal_links
from notify.channels.mail.outgoing import OutgoingMail
from notify.channels.mail.rendered import RenderedMail

_END = re.compile(r"</body\s*>|\Z", re.IGNORECASE)
_STYLE = "margin:24px 0;text-align:center;font:13px sans-serif"


def add_unsubscribe(mail: RenderedMail, url: str, label: str) -> None:
    if mail.html is not None and escape(url) not in mail.html:
        link = f'<p style="{_STYLE}"><a href="{escape(url)}" style="color:#636a7a">{escape(label)}</a></p>'
        mail.html = _END.sub(lambda end: link + end[0], mail.html, count=1)
    if url not in mail.text:
        mail.text = f"{mail.text.rstrip()}\n\n{label}: {url}\n"
    if has_personal_link(url) and all(name.lower() != "list-unsubscribe" for name, _ in mail.headers):
        mail.headers += [("List-Unsubscribe", f"<{url}>"), ("List-Unsubscribe-Post", "List-Unsubscribe=One-Click")]


def fit_to_share(mail: OutgoingMail) -> OutgoingMail:
    """The mail without anyone's personal link, if it goes to several addresses. A stored snapshot may hold one."""
    if len(mail.to) + len(mail.cc) + len(mail.bcc) == 1 or len(mail.recipients) == 1:
        return mail
    headers = [(name, value) for name, value in mail.headers if not has_personal_link(value)]
    if all(name.lower() != "list-unsubscribe" for name, _ in headers):
        headers = [(name, value) for name, value in headers if name.lower() != "list-unsubscribe-post"]
    html = mail.html and without_personal_links(mail.html)
    return replace(mail, html=html, text=without_personal_links(mail.text), headers=headers)
