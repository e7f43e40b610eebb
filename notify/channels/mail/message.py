"""A `MailMessage` is what a notification's `to_mail` builds."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self
from uuid import UUID

from notify import context
from notify._util.objects import resolved
from notify.channels.mail.attachments import AttachedFile, Data, Readable, bytes_of, content_type_of, is_file_object
from notify.channels.mail.outgoing import Mailbox, OutgoingMail, one_line
from notify.channels.mail.render import fragments
from notify.channels.mail.render.fragments import Fragment, Markdown
from notify.channels.text import Link
from notify.errors import UsageError

Text = str | Markdown | Link
Address = str | Mailbox | tuple[str, str | None]
Addresses = str | Mailbox | Iterable[Address] | Mapping[str, str | None]

_PRIORITIES = {"high": 1, "normal": 3, "low": 5}
_IMPORTANCE = {1: "high", 2: "high", 3: "normal", 4: "low", 5: "low"}
_HEADER_NAME = re.compile(r"[!-9;-~]{1,76}")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
_ADDRESS_SHAPE = re.compile(r"\S+@\S+|.*<\S+@\S+>")
# Every provider takes this much. Postmark takes the least: ten values, of which the delivery's id is one.
_MOST_TAGS, _MOST_VALUES, _LONGEST_VALUE = 10, 9, 80
_TAG = re.compile(r"[ -~]{1,128}")
_METADATA_NAME = re.compile(r"(?!notify_)[A-Za-z0-9_-]{1,20}", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, slots=True)
class TemplateUse:
    name: str
    values: dict[str, Any]


@dataclass(frozen=True, slots=True)
class EmbeddedImage:
    content_id: str
    alt: str


class MailMessage:
    """A mail is built by chained calls. A `str` is always plain text; `Markdown` and `Link` are live."""

    def __init__(self) -> None:
        self.subject_text: str | None = None
        self.preheader_text: str | None = None
        self.opening: Fragment | None = None
        self.blocks: list[Fragment | TemplateUse | EmbeddedImage] = []
        self.closing: Fragment | None = None
        self.template_use: TemplateUse | None = None
        self.level = "primary"
        self.theme_name = "default"
        self.sender: Mailbox | None = None
        self.recipients: list[Mailbox] = []
        self.is_addressed = False
        self._has_empty_to = False
        self.copies: list[Mailbox] = []
        self.blind_copies: list[Mailbox] = []
        self.reply_addresses: list[Mailbox] = []
        self.headers: list[tuple[str, str]] = []
        self.files: list[AttachedFile] = []
        self.mailer_name: str | None = None
        self.bounce_address: str | None = None
        self.tags: list[str] = []
        self.metadata_values: dict[str, str] = {}

    def subject(self, text: str) -> Self:
        self.subject_text = _one_line(text, "subject")
        return self

    def preheader(self, text: str) -> Self:
        """Set the words that an inbox shows after the subject."""
        self.preheader_text = _one_line(text, "preheader")
        return self

    def greeting(self, text: Text) -> Self:
        """Set the heading, which comes first whenever it is set."""
        inner = _content(text, "greeting")
        self.opening = Fragment(f"# {inner.source}", inner.values) if text != "" else None
        return self

    def line(self, text: Text) -> Self:
        """Add a paragraph."""
        if text != "":
            self.blocks.append(_content(text, "line"))
        return self

    def lines(self, texts: Iterable[Text]) -> Self:
        """Add a paragraph for each item."""
        for text in [texts] if isinstance(texts, Text) else texts:
            self.line(text)
        return self

    def action(self, label: str, url: str, *, color: Literal["primary", "success", "error"] | None = None) -> Self:
        """Add a button, with its address spelt out under it."""
        self.blocks.append(fragments.button(_given(label, "action"), _given(url, "action"), color))
        return self

    def panel(self, text: Text) -> Self:
        """Add text that is set apart in a box."""
        self.blocks.append(fragments.panel(_given(text, "panel")))
        return self

    def table(
        self,
        rows: Iterable[Iterable[object]] | Mapping[Any, object],
        headers: Iterable[Text] | None = None,
        *,
        align: Sequence[str] | None = None,
    ) -> Self:
        """Add a table of lists, of dicts whose keys become the headers, or of one dict with a pair to a row."""
        self.blocks.append(fragments.table(rows, headers, align))
        return self

    def salutation(self, text: Text) -> Self:
        """Set the sign-off, which comes last whenever it is set."""
        self.closing = _content(text, "salutation") if text != "" else None
        return self

    def success(self) -> Self:
        self.level = "success"
        return self

    def error(self) -> Self:
        self.level = "error"
        return self

    def template(self, name: str | PathLike[str], /, **values: Any) -> Self:
        """Take the body from `<templates>/<name>`: `.md` in the theme, `.html`, `.mjml` or `.txt` alone."""
        name = name if isinstance(name, str) else Path(name).as_posix()
        if not name.lower().endswith((".md", ".html", ".mjml", ".txt")):
            raise UsageError(f"The template name {name!r} must end in .md, .html, .mjml or .txt.")
        if self.template_use:
            raise UsageError("A mail has one template; bring in others with {% include %}.")
        self.template_use = TemplateUse(name, values)
        self.blocks.append(self.template_use)
        return self

    def theme(self, name: str) -> Self:
        """Lay `<templates>/mail/themes/<name>.css` over the default stylesheet."""
        if not (isinstance(name, str) and _PLAIN_NAME.fullmatch(name)):
            raise UsageError(f"theme({name!r}) takes the name of a file in mail/themes/, such as 'brand'.")
        self.theme_name = name.removesuffix(".css")
        return self

    def from_(self, address: str, name: str | None = None) -> Self:
        self.sender = _mailbox(address, name)
        return self

    def to(self, address: Addresses | None, name: str | None = None) -> Self:
        """Send here, in place of the recipient's own address. `to([])` sends to the Bcc alone.

        With None, a blank address, or an empty list and a Cc, the delivery is skipped.
        """
        self.is_addressed = True
        self._has_empty_to |= isinstance(address, list | tuple) and not address
        if address is not None:
            self.recipients += [mailbox for mailbox in _mailboxes(address, name) if mailbox.address.strip()]
        return self

    @property
    def is_bcc_only(self) -> bool:
        return self._has_empty_to and not (self.recipients or self.copies)

    def cc(self, address: Addresses, name: str | None = None) -> Self:
        self.copies += _mailboxes(address, name)
        return self

    def bcc(self, address: Addresses, name: str | None = None) -> Self:
        self.blind_copies += _mailboxes(address, name)
        return self

    def reply_to(self, address: Addresses, name: str | None = None) -> Self:
        self.reply_addresses += _mailboxes(address, name)
        return self

    def header(self, name: str, value: str) -> Self:
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise UsageError(f"{name!r:.80} is not a header name; use ASCII without spaces or a colon.")
        self.headers.append((name, _one_line(value, "header")))
        return self

    def priority(self, level: int | Literal["high", "normal", "low"]) -> Self:
        """Set how mail programs flag it, from 1 (highest) to 5. It does not change the order of the queue."""
        rank = _PRIORITIES.get(level) if isinstance(level, str) else level
        if type(rank) is not int or rank not in _IMPORTANCE:
            raise UsageError(f"priority({level!r}) must be 'high', 'normal', 'low', or from 1 (highest) to 5.")
        self.headers = [header for header in self.headers if header[0].lower() not in ("x-priority", "importance")]
        self.headers += [("X-Priority", str(rank)), ("Importance", _IMPORTANCE[rank])]
        return self

    def mailer(self, name: str) -> Self:
        """Send through one of the app's named `mailers`."""
        self.mailer_name = name
        return self

    def return_path(self, address: str) -> Self:
        """Have bounces go to this address, where the provider allows it."""
        self.bounce_address = _mailbox(address).address
        return self

    def tag(self, text: str) -> Self:
        """Add a label by which the provider groups its statistics."""
        if not (isinstance(text, str) and _TAG.fullmatch(text := text.strip())):
            raise UsageError(f"tag({text!r:.80}) takes 1 to 128 printable ASCII characters, such as 'invoice'.")
        if text not in self.tags:
            if len(self.tags) == _MOST_TAGS:
                raise UsageError(f"A mail may have {_MOST_TAGS} tags, since providers take no more.")
            self.tags.append(text)
        return self

    def metadata(self, /, **values: str | float | UUID) -> Self:
        """Add values, as text, which the provider keeps with the mail and repeats in its events."""
        merged = self.metadata_values | {name: _metadata_value(name, value) for name, value in values.items()}
        if len(merged) > _MOST_VALUES:
            raise UsageError(f"A mail may have {_MOST_VALUES} metadata values, since some providers take no more.")
        self.metadata_values = merged
        return self

    def attach(
        self,
        path: str | PathLike[str] | Readable | Callable[[], bytes | str | Readable],
        filename: str | None = None,
        content_type: str | None = None,
    ) -> Self:
        """Attach a file by its path, which is read when the mail is rendered, or as `attach_data` takes it."""
        if not isinstance(path := resolved(path), str | PathLike) and (callable(path) or is_file_object(path)):
            return self.attach_data(path, filename or _name_of(path), content_type)
        file = _path(path)
        filename = resolved(filename) or file.name
        self.files.append(AttachedFile(file, filename, content_type or content_type_of(filename)))
        return self

    def attach_data(self, data: Data, filename: str, content_type: str | None = None) -> Self:
        """Attach bytes or all of a file object. A function that returns either, or text, is called at rendering."""
        if not (isinstance(filename := resolved(filename), str) and filename.strip()):
            raise UsageError("The attachment needs a file name, such as 'invoice.pdf'.")
        if isinstance(data := resolved(data), str):  # it could be a path
            raise UsageError("attach_data() takes bytes, not a str; encode text first, or give a path to attach().")
        content = data if callable(data) else bytes_of(data)
        self.files.append(AttachedFile(content, filename, content_type or content_type_of(filename)))
        return self

    def embed(
        self,
        image: str | PathLike[str] | bytes | Readable,
        name: str | None = None,
        *,
        alt: str = "",
        content_type: str | None = None,
    ) -> Self:
        """Carry an image inside the mail. It is shown here, unless the body shows `cid:<name>` somewhere itself."""
        is_data = isinstance(image, bytes | bytearray | memoryview) or is_file_object(image)
        content = bytes_of(image) if is_data else _path(image)
        filename = content.name if isinstance(content, Path) else _name_of(image) or name or ""
        content_type = content_type or content_type_of(filename)
        if not content_type.startswith("image/"):
            raise UsageError("embed() needs an image: give a name such as 'chart.png', or content_type='image/png'.")
        name = name or (filename if _PLAIN_NAME.fullmatch(filename) else f"image-{len(self.files) + 1}")
        if not _PLAIN_NAME.fullmatch(name):
            raise UsageError(f"The image name {name!r} may hold only ASCII letters, digits, '.', '_' and '-'.")
        if any(file.content_id == name for file in self.files):
            raise UsageError(f"Two embedded images are called {name!r}; give one another name.")
        self.files.append(AttachedFile(content, filename or name, content_type, name))
        self.blocks.append(EmbeddedImage(name, str(alt)))
        return self

    def render(self) -> OutgoingMail:
        """Return the mail as it would be sent in the current locale and tenant: `.subject`, `.html` and `.text`."""
        app, brand = context.current_app(), None
        if app.profiles.are_used and (tenant := app.tenants.current()) is not None:
            brand = app.mail_renderer.brand_of(app.profiles.of(tenant, from_inside=True))
        rendered: OutgoingMail = app.mail_renderer.render(self, brand=brand)
        return rendered


@lru_cache(maxsize=1024)
def default_subject(class_name: str) -> str:
    """Write `InvoicePaid` as `Invoice Paid`."""
    name = class_name.rpartition(".")[2]
    letters = []
    for before, letter, after in zip(" " + name, name, name[1:] + " ", strict=False):
        starts_word = letter.isupper() and (before.islower() or after.islower())
        letters.append(" " + letter if starts_word or (letter.isdigit() and before.islower()) else letter)
    return " ".join("".join(letters).replace("_", " ").split())


def _given(value: object, method: str) -> object:
    if value is None or isinstance(value, (bytes, list, tuple)):
        raise UsageError(f"{method}() takes text, not {'None' if value is None else type(value).__name__}.")
    return value


def _content(text: object, method: str) -> Fragment:
    return fragments.fragment_of(text if type(text) is str else _given(text, method))


def _one_line(text: object, method: str) -> str:
    if isinstance(text, Markdown):
        raise UsageError(f"{method}() takes plain text, not Markdown.")
    return one_line(str(_given(text, method)))


def _metadata_value(name: str, value: object) -> str:
    if not _METADATA_NAME.fullmatch(name):
        raise UsageError(
            f"The metadata name {name!r:.80} must be 1 to 20 ASCII letters, digits, _ or -, and not start with notify_."
        )
    if not isinstance(value, str | int | float | UUID):
        raise UsageError(f"metadata({name}=...) takes text, a number or a UUID, not {type(value).__name__}.")
    if len(text := _one_line(value, "metadata")) > _LONGEST_VALUE:
        raise UsageError(f"metadata({name}=...) takes {_LONGEST_VALUE} characters, not {len(text):,}. Give an id.")
    return text


def _path(path: object) -> Path:
    if not isinstance(path, str | PathLike) or "\0" in str(path):
        raise UsageError(
            f"A file is named by its path, not by this {type(path).__name__}; for bytes use attach_data()."
        )
    return Path(path)


def _name_of(file: object) -> str:
    name = getattr(file, "name", None)  # a descriptor's number, for a temporary file
    return Path(name).name if isinstance(name, str | PathLike) else ""


def _mailbox(address: object, name: object = None) -> Mailbox:
    if isinstance(address, tuple) and len(address) == 2:
        address, name = address
    if isinstance(address, Mailbox):
        return _mailbox(address.address, name or address.name)
    if not isinstance(address, str):
        raise UsageError(f"A mail address is a str such as 'ada@example.com', not {type(address).__name__}.")
    return Mailbox(address, None if name is None else _one_line(name, "name"))


def _mailboxes(addresses: object, name: str | None) -> list[Mailbox]:
    if isinstance(addresses, str | bytes) or not isinstance(addresses, Iterable):
        return [_mailbox(addresses, name)]
    if name is not None:
        raise UsageError("A name goes with one address; in a list, write (address, name) pairs.")
    match addresses:
        # ("ada@example.com", "Ada") is one mailbox, not two.
        case tuple([str() as first, str() | None as second]):
            # Either guess could be wrong: one drops a recipient, the other mails whoever a user's name names.
            if second and _ADDRESS_SHAPE.fullmatch(second.strip()) and second.strip().lower() != first.strip().lower():
                raise UsageError(
                    "This pair could be two addresses, or an address and a name. "
                    "Write a list of addresses, or Mailbox(address, name)."
                )
            return [_mailbox(addresses)]
    return [_mailbox(item) for item in (addresses.items() if isinstance(addresses, Mapping) else addresses)]
