"""The module that `flask notify` gives its commands, and so their worker processes, as `--app`."""

import os

from flask import has_app_context
from flask.cli import ScriptInfo

if not has_app_context():
    ScriptInfo(app_import_path=os.environ.get("FLASK_APP") or None).load_app()
