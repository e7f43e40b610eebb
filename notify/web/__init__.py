"""ASGI apps to mount."""

from notify._util.project import require

require("sse_starlette", "web", "notify.web")

from notify.web.dashboard_app.probes import health, metrics  # noqa: E402
from notify.web.dashboard_app.site import dashboard  # noqa: E402
from notify.web.portal_app.site import portal  # noqa: E402

__all__ = ["dashboard", "health", "metrics", "portal"]
