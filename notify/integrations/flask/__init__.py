"""`Notify(app)` sets notify up for a Flask app. `portal` and `dashboard` are in `blueprints`."""

from notify.integrations.flask.extension import Notify

__all__ = ["Notify"]
