"""`notify preview --serve` shows previews in the dashboard's pages."""

import secrets
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from babel import localedata
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from notify._util.text import redact
from notify.app import App
from notify.cli.preview.rendering import Rendered, explain, previewing, render
from notify.cli.preview.samples import fields_of, subject_of
from notify.errors import NotFound, UsageError
from notify.i18n.catalogs import catalog_files
from notify.i18n.locales import normalize_locale
from notify.web.dashboard_app.access import by_token
from notify.web.dashboard_app.sandbox import mail_response, shown_parts
from notify.web.dashboard_app.site import site_of
from notify.web.dashboard_app.templating import link, page


class PreviewSite:
    """The site renders only its `targets`, and needs its token, since a page can show any stored recipient."""

    def __init__(self, app: App, targets: Mapping[str, Any]) -> None:
        self._app = self._given = app
        self._targets = targets
        self._translations = app.root / app.settings.translations
        self._rendered_version = self._version()
        self._lock = threading.Lock()  # `previewing` changes the whole process
        self._bodies: deque[tuple[str, bytes]] = deque(maxlen=16)
        """The latest mails' HTML waits here for its frames."""
        self.token = secrets.token_urlsafe(24)
        routes = [
            Route("/", self._index),
            Route("/preview/{target:path}", self._preview),
            Route("/html/{id}", self._body),
            Route("/version", lambda _: PlainTextResponse(self._version())),
        ]
        self.asgi = site_of(routes, by_token(self.token, "preview --serve"), app)

    def _index(self, request: Request) -> Response:
        needs = {
            path: [name for name, is_needed in fields_of(made).items() if is_needed]
            for path, made in self._targets.items()
        }
        return page(request, "previews", name=None, targets=needs, version=self._version())

    def _preview(self, request: Request) -> Response:
        target, asked, version = request.path_params["target"], dict(request.query_params), self._version()
        if target not in self._targets:
            raise NotFound("The app has no such notification. If it is new, start the command again.")
        fields = fields_of(self._targets[target])
        results, problem = self._render(target, fields, asked, version)
        result = next((each for each in results if each.name == asked.get("channel")), results[0] if results else None)
        locale, id = result.locale if result else asked.get("locale") or self._app.locale, secrets.token_hex(8)
        if result and "html" in result.files:
            self._bodies.append((id, result.files["html"]))
        return page(
            request,
            "previews",
            name=target.rpartition(":")[2],
            version=version,
            asked=asked,
            varied=lambda **changes: f"?{urlencode(asked | changes)}",
            fields=fields,
            locale=locale,
            locales=sorted({locale, *self._locales()}),
            problem=problem,
            results=results,
            result=result,
            shown=result and shown_parts(result.channel, result.files),
            html_url=link(request, "html", id),
        )

    def _render(
        self, target: str, fields: Mapping[str, bool], asked: Mapping[str, str], version: str
    ) -> tuple[list[Rendered], str | None]:
        """Return the messages, or why there are none."""
        given = {name: text for name in fields if (text := asked.get(f"field.{name}"))}
        if missing := [name for name, is_needed in fields.items() if is_needed and name not in given]:
            return [], (
                f"It needs {', '.join(missing)}. Fill that in above, a model by its key. "
                "Or write a function that builds it, and run: notify preview --serve previews.py"
            )
        with self._lock:
            app = self._app_at(version)
            try:
                with app.activate(), previewing(app) as job_session:
                    written, made = [f"{name}={text}" for name, text in given.items()], self._targets[target]
                    subject = subject_of(app, job_session, target, made, written, asked.get("to") or None)
                    return render(app, *subject, asked.get("locale"), ()), None
            except UsageError as error:
                return [], redact(str(error), app.secrets)
            except Exception as error:
                return [], explain(error, app.secrets)

    def _app_at(self, version: str) -> App:
        """An app reads each template and catalog once, so a change takes a new one."""
        if version != self._rendered_version:
            if self._app is not self._given:
                self._app.close()
            self._app, self._rendered_version = App(self._given.settings), version
        return self._app

    def _body(self, request: Request) -> Response:
        if (html := dict(self._bodies.copy()).get(request.path_params["id"])) is None:
            raise NotFound("This preview is old. Reload the page.")
        return mail_response(html)

    def _files(self) -> list[Path]:
        folders = (self._given.templates, self._translations)
        return [path for folder in folders for path in folder.rglob("[!.]*[!~]")]

    def _version(self) -> str:
        stamps = set()
        for path in self._files():
            with suppress(OSError):  # an editor is replacing it
                if path.is_file():
                    stamps.add((path, (status := path.stat()).st_mtime_ns, status.st_size))
        return str(hash(frozenset(stamps)))

    def _locales(self) -> set[str]:
        """These are the default, the catalogs' and those of translated templates, such as `order.ru.md`."""
        found = {self._app.locale, *catalog_files(self._translations)}
        for path in self._files():
            with suppress(UsageError):
                name = normalize_locale(Path(path.stem).suffix[1:])
                if localedata.exists(name.partition("_")[0]):
                    found.add(name)
        return found
