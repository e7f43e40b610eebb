"""django-anymail is a second client of the providers' APIs, to which our requests and parsed events are compared."""

import json
import warnings
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def django_settings(**values):
    """Django has settings only inside the block, so that other tests of the process still find it unconfigured."""
    from django.conf import UserSettingsHolder, global_settings, settings

    holder = UserSettingsHolder(global_settings)
    for name, value in {"USE_I18N": False, **values}.items():
        setattr(holder, name, value)
    before, settings._wrapped = settings._wrapped, holder
    try:
        yield
    finally:
        settings._wrapped = before


def send_with_anymail(backend, mail, *, options, **attributes):
    """Send an `OutgoingMail` through `anymail.backends.<backend>`, and return its `AnymailStatus`.

    `options` go to the backend, and must point it at a stand-in. `attributes` are set on the message, last.
    """
    from email.message import MIMEPart

    assert "//127.0.0.1:" in repr(options), "the backend would call the real service"
    with django_settings():
        from anymail.message import AnymailMessage
        from anymail.utils import EmailAddress

        def written(mailboxes):
            return [str(EmailAddress(mailbox.name or "", mailbox.address)) for mailbox in mailboxes]

        message = AnymailMessage(
            subject=mail.subject,
            body=mail.text,
            from_email=written([mail.sender])[0],
            headers=dict(mail.headers),
            **{field: written(getattr(mail, field)) for field in ("to", "cc", "bcc", "reply_to")},
        )
        if mail.html is not None:
            message.attach_alternative(mail.html, "text/html")
        for file in mail.attachments:
            if file.content_id:
                image, kinds = MIMEPart(), file.content_type.split("/")
                image.set_content(
                    file.data, *kinds, disposition="inline", filename=file.filename, cid=f"<{file.content_id}>"
                )
                message.attachments.append(image)
            else:
                message.attach(file.filename, file.data, file.content_type)
        for name, value in ({"tags": mail.tags, "metadata": mail.metadata} | attributes).items():
            if value:
                setattr(message, name, value)
        import_module(f"anymail.backends.{backend}").EmailBackend(**options).send_messages([message])
        return message.anymail_status


def events_by_anymail(view, body, headers=None, **options):
    """Return the events that a view such as `postmark.PostmarkTrackingWebhookView` reads in a body (bytes or JSON).

    `options` go to the view. It checks the request as it would for Django, and raises if it refuses it.
    """
    with django_settings(), warnings.catch_warnings():
        from anymail.exceptions import AnymailInsecureWebhookWarning
        from django.test import RequestFactory

        warnings.simplefilter("ignore", AnymailInsecureWebhookWarning)
        module, _, name = view.rpartition(".")
        handler = getattr(import_module(f"anymail.webhooks.{module}"), name)(**options)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = RequestFactory().post("/", content, content_type="application/json", headers=headers)
        handler.run_validators(request)
        return handler.parse_events(request)
