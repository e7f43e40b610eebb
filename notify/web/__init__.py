"""ASGI apps to mount."""

from notify.extras import require

require("sse_starlette", "web", "notify.web")

from notify.web.recipients.site import portal  # noqa: E402

__all__ = ["portal"]
