"""A mail renderer over a temporary folder, and a reader for the HTML that it makes."""

from html.parser import HTMLParser
from types import SimpleNamespace

from notify import context
from notify.channels.mail.message import MailMessage
from notify.channels.mail.render.renderer import MailRenderer
from notify.i18n.catalogs import Translator


class Project:
    def __init__(self, root, *, app_name=None, url=None, link_schemes=(), locale="en"):
        self.root = root
        self.translator = Translator(root / "translations", locale)
        self.renderer = MailRenderer(
            templates=root / "templates",
            translator=self.translator,
            app_name=app_name,
            url=url,
            link_schemes=link_schemes,
        )
        self.render = self.renderer.render
        self._names = {}

    def activate(self):
        profiles = SimpleNamespace(are_used=False)
        app = SimpleNamespace(translator=self.translator, mail_renderer=self.renderer, profiles=profiles)
        return context.activate(app)

    def write(self, name, content, folder="templates"):
        path = self.root / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def catalog(self, locale, content):
        return self.write(f"{locale}/LC_MESSAGES/messages.po", content, "translations")

    def show(self, source, suffix="md", /, **values):
        """Render `source` as a template of its own."""
        if (source, suffix) not in self._names:
            self._names[source, suffix] = self.write(f"t{len(self._names)}.{suffix}", source).name
        return self.render(MailMessage().template(self._names[source, suffix], **values))


class Page(HTMLParser):
    """`text` is what a reader sees, `tags` every start tag with its attributes, `inside[tag]` the text in those."""

    def __init__(self, html):
        super().__init__()
        self.text = ""
        self.tags = []
        self.inside = {}
        self._open = []
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag not in ("br", "img", "meta", "hr"):
            self._open.append(tag)
            self.inside.setdefault(tag, []).append("")

    def handle_endtag(self, tag):
        if tag in self._open:
            while self._open.pop() != tag:
                pass

    def handle_data(self, data):
        if "head" not in self._open:
            self.text += data
        for tag in set(self._open):
            self.inside[tag][-1] += data

    @property
    def shape(self):
        return [(tag, sorted(attributes)) for tag, attributes in self.tags if tag != "br"]

    def values_of(self, attribute, tag=None):
        return [found[attribute] for name, found in self.tags if attribute in found and tag in (None, name)]

    def style_of(self, css_class):
        return next(found["style"] for _, found in self.tags if css_class in found.get("class", "").split())
