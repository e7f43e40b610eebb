"""This module sets up what GitHub's Markdown has inside a block: emphasis, escapes, line breaks and links."""

import re
from xml.etree.ElementTree import Element

from markdown import Markdown, inlinepatterns
from markdown.inlinepatterns import LinkInlineProcessor
from markdown.treeprocessors import Treeprocessor
from markdown.util import AtomicString
from pymdownx.betterem import BetterEmExtension  # type: ignore[import-untyped]
from pymdownx.delimiterprocessor import PUNCT  # type: ignore[import-untyped]
from pymdownx.escapeall import EscapeAllPattern  # type: ignore[import-untyped]
from pymdownx.magiclink import RE_MAIL, MagiclinkMailPattern, MagiclinkPattern  # type: ignore[import-untyped]
from pymdownx.tilde import DeleteSubExtension  # type: ignore[import-untyped]

from notify.channels.mail.render.compiled import MARK
from notify.channels.mail.render.fragments import ADDRESS, LINK
from notify.channels.text import SLOT
from notify.errors import RenderError

MAX_MARKS = 10_000
BARE_LINK = re.compile(rf'<a href="(?P<address>[^"]+)" {MARK}="bare">(?P<label>[^<]*)</a>')
"""A bare address is marked, since it may turn out to be inside a raw <a> or a button."""
PUNCTUATION = f"\u2e3f{MARK}\u2e3f"

_Found = tuple[Element | str | None, int | None, int | None]

_ESCAPE = r"\\([!-/:-@\[-`{-~])"
_BREAK = r"(?:  |\\)\n"
_AUTOMAIL = inlinepatterns.AUTOMAIL_RE.replace("<", f"<(?![^<> ]*{MARK})", 1)
_AUTOLINK = rf"<{ADDRESS}?((?<={ADDRESS}){MARK}v\d+x|(?:[A-Za-z][A-Za-z0-9+.-]*://|mailto:|tel:)[^<>\s]*)>"
# Only schemes that every mail may link to: text that names another must not fail the delivery.
_BARE_URL = r"""(?i)(?<![a-z0-9])https?://|(?<![^\s*_~(\["'\x03])(?P<www>www\.)"""
_IN_PARENTHESES = r"""\((?:\s"[^"]*+"|<[^<>]*+>|[^()]|%s)*+\)"""
_TARGET = re.compile(_IN_PARENTHESES % (_IN_PARENTHESES % (_IN_PARENTHESES % "(?!)")))
_MARKS = re.compile(rf"[*_~`]+|[\\\[<&@]|://|www\.|{_BREAK}")
# Chinese and Japanese have punctuation where other scripts have a space.
_WORD_END = re.compile(r"[\s<]|$|([\u3001\u3002\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f])")
_UNSPACED = rf"(?:[{SLOT}{LINK}]|(?=\w)[\u2e80-\uffdc])"
_SIGN = rf"(?![*_\\])[{PUNCT}]"
_BESIDE_STARS = re.compile(rf"(?=.\*\*)(?:{_SIGN}\*\*(?={_UNSPACED})|{_UNSPACED}(?=\*\*{_SIGN}))")
_ESCAPED = re.compile(r"\x02\d+\x03")


def with_stars_apart(source: str) -> str:
    """Stars between punctuation and a letter are text, but `**Total:**{{ sum }}` is bold, and so is Chinese like it.

    `PUNCTUATION` goes between the stars and such a value or script, for the caller to take out of the HTML.
    """
    return _BESIDE_STARS.sub(rf"\g<0>{PUNCTUATION}", source)


def add_inline(parser: Markdown) -> None:
    # Extensions given by name would be sought in the metadata of every installed package.
    parser.registerExtensions([BetterEmExtension(), DeleteSubExtension(subscript=False)], {})
    html = inlinepatterns.HTML_RE.replace("(<", f"(<(?!{MARK})", 1)
    for name, priority, pattern in [
        ("escape", 180, EscapeAllPattern(_ESCAPE, False, parser)),
        ("reference", 170, _Reference(inlinepatterns.REFERENCE_RE, parser)),
        ("link", 160, _Link(inlinepatterns.LINK_RE, parser)),
        ("image_link", 150, _Image(inlinepatterns.IMAGE_LINK_RE, parser)),
        ("autolink", 120, inlinepatterns.AutolinkInlineProcessor(_AUTOLINK, parser)),
        ("automail", 110, inlinepatterns.AutomailInlineProcessor(_AUTOMAIL, parser)),
        ("linebreak", 100, inlinepatterns.SubstituteTagInlineProcessor(_BREAK, "br")),
        ("html", 90, inlinepatterns.HtmlInlineProcessor(html, parser)),
        ("bare_url", 85, _BareUrl(_BARE_URL, parser)),
        ("bare_mail", 84, _BareMail(RE_MAIL, parser)),
    ]:
        parser.inlinePatterns.register(pattern, name, priority)
    parser.treeprocessors.register(_Limit(parser), "limit", 30)


class _Limit(Treeprocessor):
    """This step bounds a paragraph's marks, as the library copies the whole paragraph for each."""

    def run(self, root: Element) -> None:
        for text in root.itertext():
            if len(text) > MAX_MARKS and not isinstance(text, AtomicString) and len(_MARKS.findall(text)) > MAX_MARKS:
                raise RenderError(f"A paragraph may have {MAX_MARKS:,} Markdown marks. Split it with blank lines.")


class _Reference(inlinepatterns.ReferenceInlineProcessor):
    # With a space between them, "[a] [b]" are two references.
    RE_LINK = re.compile(r"\[([^\[\]]*)\]")


class _Link(LinkInlineProcessor):
    def getLink(self, data: str, index: int) -> tuple[str, str | None, int, bool]:
        # The library reads to the end of the paragraph for each "(" that is not closed.
        if not (target := _TARGET.match(data, index)):
            return "", None, index, False
        address, title, length, is_link = super().getLink(target[0], 0)
        return address, title, index + length, is_link


class _Image(_Link, inlinepatterns.ImageInlineProcessor):
    pass


class _BareUrl(MagiclinkPattern):  # type: ignore[misc]
    config = {"hide_protocol": False}  # noqa: RUF012

    def handleMatch(self, m: re.Match[str], data: str) -> _Found:
        word = _WORD_END.search(data, m.end())
        assert word
        link, start, end = super().handleMatch(m, data[: word.start()] if word[1] else data)
        # An escape would cut the address short, and a wrong link is worse than none.
        if link is None or _ESCAPED.match(self.unescape(data[end : end + 24])):
            # Seeking more addresses in the same word would read it again for each.
            return None, m.start(), word.start()
        link.set(MARK, "bare")
        return link, start, end


class _BareMail(MagiclinkMailPattern):  # type: ignore[misc]
    def handleMatch(self, m: re.Match[str], data: str) -> _Found:
        before = self.unescape(data[max(m.start() - 24, 0) : m.start()])
        if MARK in m[0] or re.search(rf"{_ESCAPED.pattern}\Z", before):
            return None, m.start(), m.end()
        link, start, end = super().handleMatch(m, data)
        link.set(MARK, "bare")
        return link, start, end
