"""The Flask extension."""

import os
from contextlib import ExitStack
from typing import Any

import click
from flask import Flask, appcontext_pushed, appcontext_tearing_down, g
from flask.cli import ScriptInfo, with_appcontext

from notify import context
from notify._util.project import project_root
from notify.app import App
from notify.events import discovery
from notify.i18n import locales
from notify.integrations import hosting
from notify.integrations.flask.framework import FlaskFramework, in_locale
from notify.testing.apps import throwaway_app


class Notify:
    """Settings are `app.config["NOTIFY"]`. Set it up after Flask-SQLAlchemy, whose database it then shares."""

    def __init__(self, app: Flask | None = None) -> None:
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        db = app.extensions.get("sqlalchemy")
        implied: dict[str, Any] = {
            "listeners": hosting.listeners(discovery.beside([app.import_name], project_root())),
            "locale": app.config.get("BABEL_DEFAULT_LOCALE"),
            **hosting.secret_keys(app.secret_key, app.config.get("SECRET_KEY_FALLBACKS")),
        }
        if db is not None:
            with app.app_context():
                implied |= {"database": db.engines.get(None), "session_factory": db.session}
        given = {**hosting.given(app.config.get("NOTIFY", {})), "framework": FlaskFramework(app, db)}
        settings = hosting.settings_from(given, implied)
        app.extensions["notify"] = throwaway_app(settings) if app.testing else App(settings)
        context.set_default(app.extensions["notify"])
        locales.followers.add(in_locale)
        hosting.trust([app.import_name])
        appcontext_pushed.connect(_enter, app)
        appcontext_tearing_down.connect(_leave, app)
        app.cli.add_command(_command)


def _enter(app: Flask, **_: Any) -> None:
    """Where a process has several Flask apps, each one's context sends through its own."""
    own, current = app.extensions["notify"], context.current_app()
    if current is not own and isinstance(current.framework, FlaskFramework):
        g.setdefault("_notify_active", ExitStack()).enter_context(context.activate(own))


def _leave(app: Flask, **_: Any) -> None:
    if (active := g.pop("_notify_active", None)) is not None:
        active.close()


@click.command("notify", context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("words", nargs=-1, type=click.UNPROCESSED)
@with_appcontext
@click.pass_context
def _command(running: click.Context, words: tuple[str, ...]) -> None:
    """Run a notify command, such as work or status."""
    from notify.cli.main import main

    os.environ["FLASK_APP"] = running.ensure_object(ScriptInfo).app_import_path or ""
    os.environ["NOTIFY_APP"] = "notify.integrations.flask.setup"
    main(words)
