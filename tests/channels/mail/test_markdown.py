"""Markdown comes out as GitHub shows it. markdown-it-py, which follows the same rules, says what that is."""

import random
import re
from html.parser import HTMLParser

import jinja2
import pytest
from markdown_it import MarkdownIt

from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.fragments import Markdown
from notify.channels.mail.render.markdown import BareComponents, Conversion
from notify.channels.mail.render.markdown_blocks import MAX_DEPTH
from notify.errors import RenderError
from tests.support.mail_rendering import Page, Project

ORACLE = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("code")
RULE = "-" * 20


class Outline(HTMLParser):
    """`parts` is the tags and text, without the differences that no reader sees."""

    def __init__(self, html):
        super().__init__()
        self.parts = []
        self._in_pre = False
        self.feed(html)
        self.close()
        blocks = r"(</?(?:p|h\d|[uo]l|li|blockquote|pre|hr|br|div|table|t[rhd]|thead|tbody)\b[^>]*>)"
        self.text = re.sub(rf" *{blocks} *", r"\1", "".join(self.parts)).strip()

    def handle_starttag(self, tag, attrs):
        found = dict(attrs)
        kept = [f" {name}={found[name]}" for name in ("href", "src", "alt", "title", "start", "value") if name in found]
        side = re.findall(r"text-align: ?(right|center)", found.get("style", "")) if tag in ("td", "th") else []
        self.parts.append(f"<{'del' if tag == 's' else tag}{''.join(kept)}{''.join(f' {each}' for each in side[-1:])}>")
        self._in_pre |= tag == "pre"

    def handle_startendtag(self, tag, attrs):
        self.handle_starttag(tag, attrs)

    def handle_endtag(self, tag):
        self.parts.append(f"</{'del' if tag == 's' else tag}>")
        self._in_pre &= tag != "pre"

    def handle_data(self, data):
        self.parts.append(data.rstrip("\n") if self._in_pre else re.sub(r"[ \n]+", " ", data))


def outline(html):
    return Outline(html).text


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("mail/layout.html", "<html><body>{{ content }}</body></html>")
    return project


def body(mail):
    return outline(re.search(r"<body[^>]*>(.*)</body>", mail.html, re.DOTALL)[1])


# Each form with its text part. The oracle gives the HTML.
FORMS = [
    ("#1042 has shipped", "#1042 has shipped"),
    ("#sale starts now", "#sale starts now"),
    ("## Learn C#", "Learn C#"),
    ("## Your order ##", "Your order"),
    ("# Order #7", "Order #7"),
    ("####### Seven", "####### Seven"),
    ("Hello\n## Details\nBelow", "Hello\n\nDetails\n\nBelow"),
    ("  ## Details", "Details"),
    ("Receipt\n=======\nThanks", "Receipt\n\nThanks"),
    ("Your monthly\nreceipt\n---", "Your monthly receipt"),
    ("Above\n\n---\n\nBelow", f"Above\n\n{RULE}\n\nBelow"),
    ("Above\n* * *\nBelow", f"Above\n\n{RULE}\n\nBelow"),
    ("- Lamp\n---\nTotal", f"- Lamp\n\n{RULE}\n\nTotal"),
    ("Items:\n- Lamp\n- Pen", "Items:\n\n- Lamp\n- Pen"),
    ("Items:\n  * Lamp\n  * Pen", "Items:\n\n- Lamp\n- Pen"),
    ("Items:\n   + Lamp\n   + Pen", "Items:\n\n- Lamp\n- Pen"),
    ("1) Open\n2) Pay", "1. Open\n2. Pay"),
    ("1. Open\n1. Pay\n1. Close", "1. Open\n2. Pay\n3. Close"),
    ("4. Pay\n5. Close", "4. Pay\n5. Close"),
    ("0. Prepare\n1. Open", "0. Prepare\n1. Open"),
    ("A member since\n2019. Thank you.", "A member since 2019. Thank you."),
    ("2019\\. A good year", "2019. A good year"),
    ("-5 degrees\n+1 guest\n1.5 kg", "-5 degrees +1 guest 1.5 kg"),
    ("- Desk\n  - Lamp\n  - Pen\n- Chair", "- Desk\n  - Lamp\n  - Pen\n- Chair"),
    ("- Desk\n   - Lamp", "- Desk\n  - Lamp"),
    ("- Desk\n    - Lamp\n        - Bulb", "- Desk\n  - Lamp\n    - Bulb"),
    ("- Desk\n\t- Lamp", "- Desk\n  - Lamp"),
    ("1. Open\n   - by mail\n   - by phone\n2. Pay", "1. Open\n   - by mail\n   - by phone\n2. Pay"),
    ("- Steps\n  1. Open\n  2. Pay", "- Steps\n  1. Open\n  2. Pay"),
    ("9. Open\n10. Pay\n    - by card", "9. Open\n10. Pay\n    - by card"),
    ("- Lamp\n- Pen\n1. Open\n2. Pay", "- Lamp\n- Pen\n\n1. Open\n2. Pay"),
    ("1. Open\n\n- Lamp", "1. Open\n\n- Lamp"),
    ("- Lamp\n* Pen", "- Lamp\n\n- Pen"),
    ("- Lamp\n\n- Pen\n- Ink", "- Lamp\n- Pen\n- Ink"),
    ("- Lamp\n\n  It is brass.\n- Pen", "- Lamp\n\n  It is brass.\n\n- Pen"),
    ("1. Open\n\n   Use the key.\n\n2. Pay", "1. Open\n\n   Use the key.\n\n2. Pay"),
    ("- A lamp that\n  is brass\n- A pen that\nis blue", "- A lamp that is brass\n- A pen that is blue"),
    ("- Lamp\n-\n- Pen", "- Lamp\n-\n- Pen"),
    ("- Lamp\n## Next", "- Lamp\n\nNext"),
    ("- Lamp\n\nThanks", "- Lamp\n\nThanks"),
    ("- #12 is open", "- #12 is open"),
    ("- Ada wrote:\n  > Fine", "- Ada wrote:\n  > Fine"),
    ("> Bring:\n> - a pen\n> - a lamp", "> Bring:\n>\n> - a pen\n> - a lamp"),
    ("> One\n\n> Two", "> One\n\n> Two"),
    ("> One\n>> Two\n>\n> Three", "> One\n>\n> > Two\n>\n> Three"),
    ("Ada wrote:\n>It is\nfine", "Ada wrote:\n\n> It is fine"),
    ("> ## Note\n> Pay soon", "> Note\n>\n> Pay soon"),
    ("Run:\n```sh\nmake *all*\n\n# done\n```\nThen wait", "Run:\n\nmake *all*\n\n# done\n\nThen wait"),
    ("~~~\n<b> &amp;\n~~~", "<b> &amp;"),
    ("````\n```\nx\n```\n````", "```\nx\n```"),
    ("1. Run:\n   ```\n   make\n     all\n   ```\n2. Wait", "1. Run:\n   make\n     all\n2. Wait"),
    ("- Run:\n\n  ```\n  a\n\n  b\n  ```", "- Run:\n\n  a\n\n  b"),
    ("> ```\n> make\n> ```", "> make"),
    ("Log:\n  ```\n  a\n   b\n  ```", "Log:\n\na\n b"),
    ("```\nnever closed", "never closed"),
    ("Use `a_b*c` or `` ` ``", "Use a_b*c or `"),
    ("~~$20~~ $15", "~~$20~~ $15"),
    ("~5 to ~10 days", "~5 to ~10 days"),
    ("***Now*** or **very *soon***", "Now or very soon"),
    ("**Total:** $5, __due__ _today_", "Total: $5, due today"),
    ("user_first_name and 2 * 3 * 4", "user_first_name and 2 * 3 * 4"),
    ("Price*, tax*, and 2*(3+4)*5", "Price*, tax*, and 2*(3+4)*5"),
    ("Acme\\\n1 Main St", "Acme\n1 Main St"),
    ("Acme  \n1 Main St", "Acme\n1 Main St"),
    ("**Acme**\\\nMain St<br>Leeds", "Acme\nMain St\nLeeds"),
    ("\\$5, 10\\%, \\<b\\>, \\&amp; \\@ada \\~", "$5, 10%, <b>, &amp; @ada ~"),
    ("\\*not\\* \\# \\[a\\] \\\\", "*not* # [a] \\"),
    ("C:\\Users\\ada", "C:\\Users\\ada"),
    ("AT&T &copy; 1 < 2 > 0 <3", "AT&T © 1 < 2 > 0 <3"),
    ('[Pay](https://a.test/p?a=1&b=2 "Now :)")', "Pay (https://a.test/p?a=1&b=2)"),
    ("[Lamp](https://a.test/Lamp_(desk))", "Lamp (https://a.test/Lamp_(desk))"),
    ("[**Pay** now](<https://a.test/p>)", "Pay now (https://a.test/p)"),
    (
        "[Pay][1] or [help]\n\n[1]: https://a.test\n[Help]: https://b.test",
        "Pay (https://a.test) or help (https://b.test)",
    ),
    ("[urgent] [help]\n\n[help]: https://b.test", "[urgent] help (https://b.test)"),
    ("[![Logo](https://a.test/l.png)](https://a.test)", "[Logo] (https://a.test)"),
    ("<https://a.test> <ada@a.test> <tel:+15550100>", "https://a.test ada@a.test tel:+15550100"),
    ("[https://a.test](https://b.test) `https://c.test`", "https://a.test (https://b.test) https://c.test"),
    ('<a href="https://a.test">see https://b.test</a>', "see https://b.test (https://a.test)"),
    ("<div>\n\n**Paid**\n\n- Lamp\n\n</div>", "Paid\n\n- Lamp"),
    ('<div align="center">\n  <b>*Paid*</b>\n</div>\n\n*Thanks*', "*Paid*\n\nThanks"),
    ("<span>**Paid**</span> <kbd>Esc</kbd>", "Paid Esc"),
    ("<!-- a\n\nnote -->\n# Hello", "Hello"),
    ("<pre>*a*\n\n  b\n</pre>", "*a*\n\n  b"),
    ("| A | B |\n|---|--:|\n| a | 10 |\n## Next", "A   B\n-  --\na  10\n\nNext"),
    ("| A | B |\n|---|---|", "A  B\n-  -"),
    ("Order:\nA | B\n:-: | -\na | b\n- Lamp", "Order:\n\nA  B\n-  -\na  b\n\n- Lamp"),
    ("| A | B |\n|-|-|\n| a \\| b | `c\\|d` |\n| e |", "A      B\n-----  ---\na | b  c|d\ne"),
    ("| | |\n|-|-|\n| Total | **$5** |", "Total  $5"),
    ("| A |\n|-|\n| a |\n> Note", "A\n-\na\n\n> Note"),
    ("> | A | B |\n> |-|-|\n> | a | b |", "> A  B\n> -  -\n> a  b"),
    ("- Order\n\n  | A | B |\n  |-|-|\n  | a | b |", "- Order\n\n  A  B\n  -  -\n  a  b"),
    ("Home | Help\nTerms | Privacy", "Home | Help Terms | Privacy"),
]


@pytest.mark.parametrize(("source", "text"), FORMS)
def test_an_everyday_form(project, source, text):
    for mail in project.show(source), project.render(MailMessage().line(Markdown(source))):
        assert (body(mail), mail.text) == (outline(ORACLE.render(source)), text + "\n")


def link(address, label=None):
    return f"<a href={address}>{label or address}</a>"


@pytest.mark.parametrize(
    ("source", "html"),
    [
        ("See https://a.test/a_b_c?d=1&e=2.", f"See {link('https://a.test/a_b_c?d=1&e=2')}."),
        ("(https://a.test/a_(b)), or", f"({link('https://a.test/a_(b)')}), or"),
        ("Help:https://a.test", f"Help:{link('https://a.test')}"),
        ("At www.a.test!", f"At {link('http://www.a.test', 'www.a.test')}!"),
        ("Ask help@a.test.", f"Ask {link('mailto:help@a.test', 'help@a.test')}."),
        ("见https://a.test/x。再见", f"见{link('https://a.test/x')}。再见"),
        ("ftp://a.test and a.test", "ftp://a.test and a.test"),
    ],
)
def test_a_bare_address_is_a_link(project, source, html):
    mail = project.show(source)
    assert (body(mail), mail.text) == (f"<p>{html}</p>", source + "\n")


@pytest.mark.parametrize(
    ("source", "html"),
    [
        (
            "**https://a.test**\\\nhttps://b.test\\\nc",
            f"<p><strong>{link('https://a.test')}</strong><br>{link('https://b.test')}<br>c</p>",
        ),
        ("https://a.test/a\\_b first\\_last@a.test", "<p>https://a.test/a_b first_last@a.test</p>"),
        ("- [ ] Pay\n- [x] Open", "<ul><li>☐ Pay</li><li>☑ Open</li></ul>"),
        ("**注意：**请付款**「今天」**", "<p><strong>注意：</strong>请付款<strong>「今天」</strong></p>"),
        ("Tax[^1]\n\n[^1]: Included", "<p>Tax[^1]</p><p>[^1]: Included</p>"),
        ("| `a|b` |\n|-|", "<table><thead><tr><th><code>a|b</code></th></tr></thead></table>"),
    ],
)
def test_a_form_that_the_oracle_lacks_or_would_spoil(project, source, html):
    assert body(project.show(source)) == html


WORDS = [
    *("lamp", "desk pen", "C#", "#12", "$5", "a_b_c", "2 * 3", "AT&T", "1 < 2", "&copy;", "end.", "(aside)", "~5"),
    *("**bold**", "*it*", "_it_", "__bold__", "***both***", "~~old~~", "**Note:**", "**a *b* c**", "`a*b`", "`<i>`"),
    *("\\$5", "\\*", "\\_", "\\#", "\\[", "\\<", "\\\\", "a\\b", "<b>raw</b>", "[x]y", "<https://a.test/a_b>"),
    *("[go](https://a.test/?a=1&b=2)", '[*go*](https://a.test "t")', "![alt](https://a.test/i.png)"),
]


def some_words(pick):
    return " ".join(pick.choices(WORDS, k=pick.randint(1, 3)))


def some_blocks(pick, depth):
    lines = some_block(pick, depth)
    for _ in range(pick.randint(0, 3 - depth)):
        block = some_block(pick, depth)
        # These would run on as text, and their indentation then make code on GitHub.
        runs_on = lines[-1].endswith("</div>") or re.match(r" *(7|10)\.", block[0])
        lines += [""] * pick.choice([1, 2] if runs_on else [0, 1, 1]) + block
    return lines


def some_block(pick, depth):
    margin = "" if depth else pick.choice(["", "", " ", "  "])
    match pick.choice(
        ["text", "text", "heading", "rule", "fence", "table", "div", *["list", "list", "quote"] * (depth < 3)]
    ):
        case "text":
            first = [some_words(pick) + pick.choice(["", "", "  ", " \\"]) for _ in range(pick.randint(0, 2))]
            return [*first, some_words(pick)]
        case "heading" if pick.random() < 0.2:
            return [some_words(pick), pick.choice(["===", "---"])]
        case "heading":
            return [f"{margin}{'#' * pick.randint(1, 4)} {some_words(pick)}{pick.choice(['', ' ##'])}"]
        case "rule":
            return [pick.choice(["---", "***", "_ _ _"])]
        case "fence":
            fence = pick.choice(["```", "~~~"])
            return [fence + pick.choice(["", "sh"]), *pick.choices(["", "  a", "- b", "# c", "> <d>"], k=2), "e", fence]
        case "table":
            rows = [f"| {some_words(pick)} | {some_words(pick)} |" for _ in range(pick.randint(1, 3))]
            return [rows[0], pick.choice(["|---|---|", "| :-: | --: |"]), *rows[1:]]
        case "div":
            return ["<div>", "", some_words(pick), "", "</div>"]
        case "quote":
            return [f"> {line}" if line else ">" for line in some_blocks(pick, depth + 1)]
    lines = []
    marker = margin + pick.choice(["-", "*", "+", "1.", "1)", "7.", "10."]) + pick.choice([" ", " ", "  "])
    for _ in range(pick.randint(1, 3)):
        first, *rest = some_blocks(pick, depth + 1)
        lines += [marker + first, *(line and " " * len(marker) + line for line in rest)]
        lines += [""] * (pick.random() < 0.2)
    return lines if lines[-1] else lines[:-1]


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_everyday_blocks(seed):
    pick = random.Random(seed)
    for _ in range(100):
        source = "\n".join(some_blocks(pick, 0))
        assert outline(Conversion(source).html(BareComponents())) == outline(ORACLE.render(source)), source


@pytest.mark.parametrize(
    "source",
    [
        "Items:\n{% for x in xs %}\n  - {{ x }}\n{% endfor %}\n",
        "Items:\n{% if xs %}\n {% for x in xs %}\n   - {{ x }}\n {% endfor %}\n{% endif %}\n",
        "Hello\n{% if xs %}\n  ## Details\n  Text\n{% endif %}\n",
        "Steps:\n{% for x in xs %}\n{{ loop.index }}. {{ x }}\n{% endfor %}\n",
        "{% for x in xs %}\n> {{ loop.index0 }}) {{ x }}\n{% endfor %}\n",
        "{% for x in xs %}\n{{ loop.index + 20 }}. {{ x }}\n\n{% endfor %}\n",
        "{% for x in xs %}\n{{ loop.index }}. {{ x }}\n"
        "{% for y in xs %}\n   {{ loop.index }}. {{ y }}\n{% endfor %}\n{% endfor %}\n",
        "{% for x in xs %}\n## {{ loop.index }}. {{ x }}\n{% endfor %}\n",
        "| A |\n|---|\n{% for x in xs %}\n    | {{ x }} |\n{% endfor %}\n## Next",
        "| A |\n|---|\n{% for x in [] %}\n| {{ x }} |\n{% endfor %}\n",
        "#{{ xs[0] }} has shipped, ~~{{ xs[1] }}~~ C:\\{{ xs[0] }}",
        "[a](<{{ url }}>) <{{ url }}> `<{{ url }}>`",
    ],
)
def test_a_template_gives_what_its_output_would(project, source):
    values = {"xs": ["Lamp", "Pen"], "url": "https://a.test/?a=1&b=2"}
    written = jinja2.Template(source, trim_blocks=True, lstrip_blocks=True).render(values)
    assert body(project.show(source, **values)) == outline(ORACLE.render(written))


def test_indenting_never_makes_code(project):
    source = "Items:\n{% for x in 'ab' %}\n    - {{ x }}\n{% endfor %}\n\nBye\n    ## Details\n\n        Text"
    assert (
        body(project.show(source)) == "<p>Items:</p><ul><li>a</li><li>b</li></ul><p>Bye</p><h2>Details</h2><p>Text</p>"
    )


def test_a_counter_keeps_its_numbers(project):
    source = "Top:\n{% for x in xs %}\n{% if x %}\n{{ loop.revindex }}. {{ x }}\n{% endif %}\n{% endfor %}\n"
    mail = project.show(source, xs=["a", "b", "", "c"])
    assert body(mail) == "<p>Top:</p><ol start=4><li>a</li><li value=3>b</li><li value=1>c</li></ol>"
    assert mail.text == "Top:\n\n4. a\n3. b\n1. c\n"


def test_a_counter_keeps_what_is_nested_past_nine_and_has_one_shape(project):
    source = "{% for x in xs %}\n{{ loop.index }}. {{ x }}\n   - more\n{% endfor %}\n"
    assert project.show(source, xs="abcdefghij").text.endswith("9. i\n   - more\n10. j\n    - more\n")
    misses = project.renderer.cache_info().misses
    assert project.show(source, xs="#>-*1.`|[<").text.startswith("1. #\n   - more\n2. >\n")
    assert project.renderer.cache_info().misses == misses


def test_a_counter_is_plain_digits_to_a_filter_and_in_code(project):
    loop = "{% for x in 'a' %}{{ loop.index }}. {{ x }}{% endfor %}"
    assert project.show(f"{{% filter upper %}}{loop}{{% endfilter %}}\n```\n{loop}\n```").text == "1. A\n\n1. a\n"


@pytest.mark.parametrize(
    ("source", "value", "text"),
    [
        ("{{ v }}. Thanks", 1, "1. Thanks"),
        ("{{ v }}", "https://a.test ada@a.test ~~a~~", "https://a.test ada@a.test ~~a~~"),
        ("{{ v }}/settings", "https://a.test", "https://a.test/settings"),
        ("{{ v }}@a.test <{{ v }}@a.test>", "ada", "ada@a.test <ada@a.test>"),
        ("Ada <{{ v }}>", "ada@a.test", "Ada <ada@a.test>"),
        ("<{{ v }}>", "javascript:x", "<javascript:x>"),
        ("<{{ v }}>", "https://a.test and more", "<https://a.test and more>"),
        ("&{{ v }};", "copy", "&copy;"),
        ("[{{ v }}]: failed", "job", "[job]: failed"),
    ],
)
def test_a_value_makes_no_markup(project, source, value, text):
    mail = project.show(source, v=value)
    assert (Page(mail.html).shape[-1][0], Page(mail.html).text.strip(), mail.text) == ("p", text, text + "\n")


@pytest.mark.parametrize("value", ["5", "$5", " ", "*"])
def test_a_value_breaks_no_emphasis(project, value):
    page = Page(project.show("**Total:**{{ v }} (**{{ v }}**), {{ v }}**(net)** ❤️**{{ v }}**", v=value).html)
    assert page.inside["strong"] == ["Total:", value, "(net)", value]


def test_a_written_address_may_hold_values(project):
    mail = project.show("See https://a.test/{{ id }}?q={{ q }}.", id=7, q="a&b")
    assert Page(mail.html).values_of("href") == ["https://a.test/7?q=a%26b"]
    assert mail.text == "See https://a.test/7?q=a%26b.\n"


def test_an_address_in_angle_brackets_is_a_link_wherever_markdown_goes(project):
    note = Markdown("{} <{}>").format("a", "https://a.test")
    mails = [project.render(MailMessage().panel(note)), project.render(MailMessage().table([[note]]))]
    for mail in [*mails, project.show("{{ note }}", "html", note=note)]:
        assert (Page(mail.html).values_of("href"), mail.text) == (["https://a.test"], "a https://a.test\n")


def test_an_address_in_a_buttons_label_is_no_second_link(project):
    mail = project.render(MailMessage().action(Markdown("Open www.a.test"), "https://b.test"))
    assert (Page(mail.html).inside["a"][0], mail.text) == ("Open www.a.test", "Open www.a.test: https://b.test\n")


def test_an_anchor_that_is_not_closed_costs_no_link(project):
    mail = project.show('<a name="top">\n\nhttps://a.test <a href="https://b.test">b [c](https://c.test)')
    assert Page(mail.html).values_of("href") == ["https://a.test", "https://b.test", "https://c.test"]


def test_a_component_stays_in_its_item_or_quote(project):
    source = "1. Pay\n   {{ button('Go', url) }}\n2. {{ note }}\n\n> {{ steps }}\n\n{{ note }}\n{{ note }}"
    mail = project.show(source, url="https://a.test", note=Markdown("*Wait*"), steps=Markdown("- a\n- b"))
    assert mail.text == "1. Pay\n   Go: https://a.test\n2. Wait\n\n> - a\n> - b\n\nWait\n\nWait\n"


def test_a_value_in_a_fence_keeps_its_lines(project):
    mail = project.show("```\n{{ log }}\n```", log="a <b>\n  c")
    assert (body(mail), mail.text) == ("<pre><code>a <b>\n  c</code></pre>", "a <b>\n  c\n")


@pytest.mark.parametrize(
    "source",
    [
        "Got:\n{%- for x in xs %}\n- {{ x }}\n{%- endfor %}",
        "Got:\n  {%- for x in xs %}\n- {{ x }}\n  {%- endfor %}\n\nBye\n",
        "Got:\n{% for x in xs %}\n- {{ x }}\n{%- endfor %}\n",
        "Got:\n{% for x in xs -%}\n- {{ x }}\n{% endfor -%}\nBye",
        "Got:\n{%- for x in xs %}\n{%- if x == 'a' %}\n- {{ x }}\n{%- else %}\n- other\n{%- endif %}\n{%- endfor %}\n",
        "Got:\n{#- a note #}\n{%- set y = 1 %}\n- {{ y }}\n",
    ],
)
def test_whitespace_control_is_jinjas_own(project, source):
    written = jinja2.Template(source, keep_trailing_newline=True).render(xs="ab")
    assert project.show(source, "txt", xs="ab").text == written
    assert body(project.show(source, xs="ab")) == outline(ORACLE.render(written))


def test_whitespace_control_in_one_place_changes_no_other(project):
    source = "a\n{%- if true %}\nb\n{%- endif %}\n{% for x in 'cd' %}\n{{ x }}\n{% endfor %}\n"
    assert project.show(source, "txt").text == "a\nb\nc\nd\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("> " * (MAX_DEPTH + 1) + "a", "nested 32 deep"),
        ("|a" * 500 + "\n" + "|-" * 500 + "\na" * 100, "50,000 cells"),
        ("\\$" * 10_001, "10,000 Markdown marks"),
    ],
    ids=["depth", "cells", "marks"],
)
def test_markdown_past_a_limit_is_refused(project, source, cause):
    with pytest.raises(RenderError, match=cause):
        project.show(source)


def test_a_comment_that_is_not_closed_is_refused(project):
    with pytest.raises(RenderError, match="Close it with -->"):
        project.show("<!-- note\n\nYour code is {{ code }}", code=1)
