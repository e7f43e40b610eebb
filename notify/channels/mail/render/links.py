"""A link's address is kept when the template's author wrote it, and checked when a value could decide what it does."""

import re
import secrets
from collections.abc import Collection, Iterator
from functools import lru_cache
from html import unescape

from notify.channels.mail.render.jinja_source import RAW, RAW_BLOCK, VERBATIM
from notify.channels.text import SLOT, checked_link
from notify.errors import RenderError

TAG = re.compile(r"""</?[A-Za-z](?:[^"'>]++|"[^"]*+"|'[^']*+')*+>""")
ATTRIBUTE = re.compile(r"""([^\s"'<>/=]++)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")
# The names with a hyphen are MJML's.
IMAGE_ATTRIBUTES = frozenset(["src", "background", "poster", "background-url", "thumbnails-src"])
ADDRESS_ATTRIBUTES = IMAGE_ATTRIBUTES | {"href", "action", "formaction", "xlink:href", "base-url"}

_RUNS_CODE = r"(?i:javascript|vbscript|livescript|data|blob|file|filesystem|jar|view-source):"
RUNS_CODE = re.compile(rf"\s*{_RUNS_CODE}")
HARMLESS_START = re.compile(rf"(?!{_RUNS_CODE})[A-Za-z][A-Za-z0-9+.-]*:|[%*\[$<]|\{{(?![{{%#])")
"""After a scheme that runs no code, or the start of a provider's merge tag, no value can make an address dangerous."""

WRITTEN = f"{secrets.randbits(80):025}"
"""This starts an address that the author wrote, and ends its scheme. No value can guess it.

The second mark matters where a value takes the place of written text, as in `_('<a href="%s">') % url`.
"""
_SCHEME = "[A-Za-z][A-Za-z0-9+.-]*+:"
_IGNORED_BY_BROWSERS = re.compile(r"[\x00-\x20]")

_CONSTANT = r"""\{\{-?\s*(?:"[^"]*"|'[^']*')\s*(?:\|\s*safe\s*)?-?\}\}"""
_JINJA = r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}"
_BRANCH = r"\{%[-+]?\s*(?:if|elif|else|endif)\b.*?%\}"
_CODE = rf"(?>{RAW_BLOCK}|{_CONSTANT}|{_JINJA})"
_NAME = rf"(?<![\w:-])(?i:{'|'.join(sorted(ADDRESS_ATTRIBUTES))})\s*=\s*"
_IN_SOURCE = re.compile(
    rf"{VERBATIM}|{_JINJA}"
    rf"""|({_NAME}(?:(")|(')|))((?(2)(?:{_CODE}|[^"])*+|(?(3)(?:{_CODE}|[^'])*+|(?:{_CODE}|[^\s>])*+)))""",
    re.DOTALL,
)
_IN_RAW_BLOCK = re.compile(rf"""({_NAME}(?:"(?=[^"]+"|\{{\{{)|'(?=[^']+'|\{{\{{)|(?=[^\s"'>{{]+[\s>])))({_SCHEME})?""")
_LITERAL = rf"(?>{RAW_BLOCK}|{_CONSTANT}|(?!\{{[{{%#])[^{SLOT}])"
_IF, _ELSE, _ENDIF = (rf"(?>\{{%[-+]?\s*(?:{words})\b.*?%\}})" for words in ("if", "elif|else", "endif"))
# An `if` must end inside the quotes, or another branch could go on with a value.
_NO_VALUE = re.compile(rf"(?:{_LITERAL}|{_IF}(?:{_LITERAL}|{_ELSE})*+{_ENDIF})++", re.DOTALL)
_HARMLESS_BRANCH = re.compile(rf"(?:^|(?>{_BRANCH}))\s*(?={HARMLESS_START.pattern}|{RAW}\{{)", re.DOTALL)
_WRITTEN_SCHEME = re.compile(rf"""(?:^|(?>{_BRANCH})|{RAW}|(?={_CONSTANT})\{{\{{-?\s*["'])\s*{_SCHEME}""")
_USUAL = r"https?://|mailto:|tel:|#"
_IS_USUAL = re.compile(_USUAL)
_UNUSUAL_HREF = re.compile(rf'( href=")(?!{_USUAL})({_SCHEME})?')
# This finds every address that is not plainly fine, and some text that is no address.
_DOUBTFUL = re.compile(
    r"=(?i:(?<=href=)|(?<=src=)|(?<=action=)|(?<=background=)|(?<=poster=)|(?<=-url=)|(?<=\s=))"
    rf"""(?!"(?:{WRITTEN}(?:[%*\[{{$<]|{_SCHEME}{WRITTEN})"""
    rf"""|(?:{_USUAL}|(?<=src=")cid:)(?:[^"&\x00-\x1f]++|&amp;|&(?=\w+=))*+"))"""
)
_LABEL = re.compile(r"(.*?)</(?:a|mj-[\w-]+)\s*>", re.DOTALL | re.IGNORECASE)


@lru_cache(maxsize=2048)
def mark_written(source: str) -> str:
    """Put `WRITTEN` before each address that the author decided on, in a template's source or a translation."""

    def mark(found: re.Match[str]) -> str:
        start, address = found[1], found[4]
        if start is None:
            return _IN_RAW_BLOCK.sub(_marked, found[0]) if re.match(RAW, found[0]) else found[0]
        if _IS_USUAL.match(address):
            return found[0]
        is_whole = found.end() < len(source) and (found[2] or found[3] or "{" not in address)
        marked = _WRITTEN_SCHEME.sub(rf"\g<0>{WRITTEN}", address)
        if is_whole and _NO_VALUE.fullmatch(address):
            return start + WRITTEN + marked
        return start + _HARMLESS_BRANCH.sub(rf"\g<0>{WRITTEN}", marked)

    return _IN_SOURCE.sub(mark, source)


def mark_checked(html: str) -> str:
    """Mark the links of HTML that has been checked already, and in which a value's quotes are escaped."""
    return _UNUSUAL_HREF.sub(_marked, html)


def _marked(found: re.Match[str]) -> str:
    return found[1] + WRITTEN + (found[2] + WRITTEN if found[2] else "")


def with_checked_links(html: str, schemes: Collection[str]) -> str:
    """Check the addresses of a rendered template that `mark_written` did not vouch for, and take its marks out."""
    if _DOUBTFUL.search(html):
        for tag in dict.fromkeys(TAG.findall(html)):
            for name, address in _addresses(tag):
                is_image = name in IMAGE_ATTRIBUTES
                is_written = _is_written(address)
                address = address.replace(WRITTEN, "")
                if address and not is_written and not address.startswith(("#", "data:image/") if is_image else "#"):
                    try:
                        checked_address(address, schemes, image=is_image)
                    except RenderError as error:
                        raise named(error, tag, label_after(html, html.index(tag) + len(tag)), address) from None
    return html.replace(WRITTEN, "")


def _is_written(address: str) -> bool:
    address = _IGNORED_BY_BROWSERS.sub("", address)
    if not address.startswith(WRITTEN):
        return False
    scheme = re.match(_SCHEME, address.replace(WRITTEN, ""))
    return not scheme or address.partition(":")[2].startswith(WRITTEN)


def checked_address(address: str, schemes: Collection[str], *, image: bool) -> str:
    # In the text part a space would cut the address short.
    return checked_link(address, [*schemes, "cid"] if image else schemes).replace(" ", "%20")


def label_after(html: str, position: int) -> str:
    """Return the HTML from `position` to the end of the link that starts there."""
    return found[1] if (found := _LABEL.match(html, position, position + 2000)) else ""


def named(error: RenderError, tag: str, label: str, address: str) -> RenderError:
    """Return `error` with the link's words or the image's description. The address may hold a token, so is left out."""
    element = re.split(r"[\s/>]", tag[1:], maxsplit=1)[0].lower()
    is_link = element in ("a", "mj-button", "mj-navbar-link", "mj-social-element")
    inside = label if is_link else ""
    descriptions = ["".join(text) for name, *text in ATTRIBUTE.findall(tag + inside) if name.lower() == "alt"]
    words = " ".join(unescape(TAG.sub(" ", inside).strip() or "".join(descriptions[:1])).split())
    name = "The link" if is_link else f"The <{element}>"
    if words and not (address.strip() and " ".join(address.split()) in words):
        name += f" {words[:60]!r}"
    elif words:
        name += " that shows its own address"
    return RenderError(f"{name} cannot be used. {error}")


def content_ids(html: str) -> set[str]:
    """Return the embedded images that `html` shows."""
    if "cid:" not in html:
        return set()
    addresses = (address for tag in TAG.findall(html) if "cid:" in tag for _, address in _addresses(tag))
    return {address.removeprefix("cid:") for address in addresses if address.startswith("cid:")}


def _addresses(tag: str) -> Iterator[tuple[str, str]]:
    for name, *spellings in ATTRIBUTE.findall(tag):
        if name.lower() in ADDRESS_ATTRIBUTES:
            yield name.lower(), unescape("".join(spellings)).strip()
