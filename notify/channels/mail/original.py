"""An original keeps the form of a mail that another library has written, so that the mail arrives as it was."""

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

_FOR_TRACKING = ("tags", "metadata", "track_clicks", "track_opens")
TEXT, HTML = -1, -2


class NeedsMime(Enum):
    """This is what would be lost if a mail were sent as a text, an HTML body and files."""

    ALTERNATIVE = "an alternative besides the plain and the HTML one"
    SEAL = "signed or encrypted content"
    OTHER_READERS = "a To or Cc header that differs from the recipients"


@dataclass(frozen=True, slots=True)
class Section:
    """A section is one MIME part. Its content is in the mail's `text`, `html` or `attachments`."""

    head: str
    """These are its header lines as they are sent, but for the transfer encoding, which the writer chooses."""
    content: "int | list[Section]"
    """This is `TEXT`, `HTML`, the place of an attachment, or the parts of a multipart."""
    boundary: str = ""

    @property
    def file_count(self) -> int:
        return sum(part.file_count for part in self.content) if isinstance(self.content, list) else self.content >= 0


@dataclass(frozen=True, slots=True)
class Original:
    message_id: str
    body: Section
    head: dict[str, str]
    """These header lines, by name in lower case, are sent only in MIME. They replace ours of the same name."""
    needs_mime: NeedsMime | None = None
    attributes: dict[str, Any] = field(default_factory=dict, repr=False)
    """These are Anymail's attributes of a Django message, such as `template_id`."""

    @property
    def binding_attributes(self) -> list[str]:
        """Without these the mail would have other content, other readers or another time."""
        return [name for name in self.attributes if name not in _FOR_TRACKING]

    @property
    def other_addresses(self) -> list[str]:
        """A service may send to these too, since Anymail merges `esp_extra` into its request."""
        return re.findall(r"""[^\s"'<>,;]+@[^\s"'<>,;]+""", str(self.attributes.get("esp_extra", "")))

    @property
    def mime_only_headers(self) -> list[str]:
        return [line.partition(":")[0] for name, line in self.head.items() if name != "date"]


def is_container(content_type: str) -> bool:
    """Content of these types may not be in base64."""
    return content_type.lower().startswith(("message/", "multipart/"))


def with_crlf(content: bytes) -> bytes:
    return re.sub(rb"\r\n?|\n", b"\r\n", content) if b"\r" in content else content.replace(b"\n", b"\r\n")
