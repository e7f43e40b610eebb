"""This module inlines a mail's CSS, and keeps in `<style>` the rules that cannot be inlined."""

import re
from functools import lru_cache

import css_inline

from notify.channels.mail.render.compiled import MARK
from notify.errors import RenderError

_DOCTYPE = re.compile(r"<!doctype[^>]*>", re.IGNORECASE)
_STYLE = re.compile(r"<!--.*?-->|(<style\b[^>]*>)(.*?)(?=</style)", re.DOTALL | re.IGNORECASE)
_NOT_INLINED = re.compile(
    r"""<style\b[^>]*data-(?:css-inline\s*=\s*["']?ignore|premailer\s*=\s*["']?ignore|embed\b).*?</style\s*>"""
    r"|<!--\[if [^>]*>(?:<!-->|<!-- -->)(?:\s*<(?:link|meta)\b[^>]*>)*\s*<style\b.*?</style\s*>",
    re.DOTALL | re.IGNORECASE,
)
_REVEALED = re.compile(r"<!--(\[(?:if [^\]>]*|endif)\])-->")
_SET_ASIDE = f"<!--{MARK}style-->"
_ATOM = r"""(?>"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|/\*.*?\*/|\([^()]*+\)|[^{};])"""
_TOKEN = re.compile(rf"({_ATOM}*+)([{{}};]|\Z)", re.DOTALL)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_STATE = re.compile(r":(?:hover|active|focus|visited|checked|target)")
_FOR_CLIENTS = re.compile(rf"{_STATE.pattern}|::|:before|:after|\[(?:data-og|x-apple|owa)")
# A shape has placeholders in these attributes, so a rule that reads one is left to the mail client.
_BY_VALUE = re.compile(r"\[\s*(?:href|src|alt|title)\s*[~|^$*]?=")
_CONDITIONS = ("@media", "@supports", "@container")


def inline_css(html: str, *, keep_unused: bool) -> str:
    """Inline the `<style>` blocks of `html`. A rule that matches nothing may be for a mail client's own markup."""
    # The inliner would drop the blocks that it is told to ignore, and apply those meant for some clients to all.
    untouched = iter(_NOT_INLINED.findall(html))
    try:
        # No linked stylesheet is loaded. Placeholders and merge tags stay where they are, even between a table's rows.
        inlined = css_inline.inline(
            _NOT_INLINED.sub(_SET_ASIDE, html),
            style_tags="inline",
            link_tags="keep",
            keep_uninlined_css="all",
            template_syntax=["erb"],
            template_delimiters=[(f"{MARK}v", "x")] if keep_unused else None,
        )
    except ValueError as error:
        raise RenderError(f"The CSS cannot be applied: {error}") from None

    def kept(found: re.Match[str]) -> str:
        if not found[1]:
            return next(untouched) if found[0] == _SET_ASIDE else found[0]
        is_conditional = re.search(r'media="[^"]*\(', found[1]) is not None
        return found[1] + _kept_rules(found[2], is_conditional, keep_unused)

    inlined = _STYLE.sub(kept, inlined)
    # The inliner makes a comment of <![if !mso]>, and Outlook would then show what is meant for the others.
    if "<![if " in html:
        inlined = _REVEALED.sub(lambda found: found[0] if found[0] in html else f"<!{found[1]}>", inlined)
    # The inliner writes HTML5's doctype, under which an older design gets gaps below its images.
    doctype = _DOCTYPE.search(html)
    return _DOCTYPE.sub(lambda _: doctype[0], inlined, count=1) if doctype else inlined


@lru_cache(maxsize=32)  # the shapes of one theme or design mostly leave the same rules
def _kept_rules(css: str, is_conditional: bool, keep_unused: bool) -> str:
    """Make the rules for a state or a screen `!important`, without which the inlined ones would always win."""
    pieces: list[str] = []
    blocks: list[str] = []
    is_dropped = False
    for text, end in _TOKEN.findall(css):
        bare = _COMMENT.sub("", text).strip().lower()
        if end == "{":
            if not blocks:
                is_dropped = not (keep_unused or is_conditional or bare.startswith("@") or _FOR_CLIENTS.search(bare))
            blocks.append(bare)
        elif blocks and ":" in bare and "important" not in bare and _must_win(blocks, is_conditional):
            text = f"{text.rstrip()} !important"
        if not is_dropped:
            pieces.append(text + end)
        if end == "}" and blocks:
            blocks.pop()
            is_dropped = is_dropped and bool(blocks)
    return "".join(pieces)


def _must_win(blocks: list[str], is_conditional: bool) -> bool:
    at_rules = [block for block in blocks if block.startswith("@")]
    if not all(rule.startswith(_CONDITIONS) for rule in at_rules):  # such as @font-face, which it would break
        return False
    return bool(is_conditional or at_rules or _STATE.search(blocks[-1]) or _BY_VALUE.search(blocks[-1]))
