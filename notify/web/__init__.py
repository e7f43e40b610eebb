"""ASGI apps to mount."""

from notify.extras import require

require("sse_starlette", "web", "notify.web")

from notify.web.operators.probes import health, metrics  # noqa: E402
from notify.web.operators.site import dashboard  # noqa: E402
from notify.web.recipients.site import portal  # noqa: E402

__all__ = ["dashboard", "health", "metrics", "portal"]
