"""notify's renderer and MIME builder without its queue, for the peers to borrow."""

from benchmarks.speed.mail.content import APP_NAME, APP_URL, SENDER, TEMPLATES
from benchmarks.speed.mail.ours import message_for
from notify.channels.mail import mime
from notify.channels.mail.outgoing import Mailbox, OutgoingMail
from notify.channels.mail.render.renderer import MailRenderer
from notify.i18n.catalogs import Translator

_SENDER = Mailbox(SENDER, APP_NAME)
_renderer = MailRenderer(
    templates=TEMPLATES,
    translator=Translator(TEMPLATES / "translations", "en"),
    app_name=APP_NAME,
    url=APP_URL,
    link_schemes=(),
)


def mail_bytes(user, mix):
    rendered = _renderer.render(message_for(user, mix))
    mail = OutgoingMail(rendered.subject, rendered.html, rendered.text, _SENDER, [Mailbox(user.email)])
    return mime.to_bytes(mail, _SENDER, mime.message_id_for(str(user.id), _SENDER))
