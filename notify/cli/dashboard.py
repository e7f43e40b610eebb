"""`notify dashboard` and `notify alerts`."""

import secrets
import socket
from typing import TYPE_CHECKING, Annotated

import typer

from notify.cli import output
from notify.cli.loading import open_stored_app
from notify.cli.options import AppOption, JsonOption
from notify.errors import UsageError

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def dashboard(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8765,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="It has no TLS, so any other needs a proxy.")
    ] = "127.0.0.1",
    app: AppOption = None,
) -> None:
    """Serve the dashboard, and print its address with a token."""
    from notify.web.dashboard_app.access import by_token
    from notify.web.dashboard_app.site import dashboard as site

    loaded = open_stored_app(app)
    loaded.store.check_schema()
    token = loaded.settings.dashboard_token or secrets.token_urlsafe(24)
    listener = listen(host, port)
    shown = "<dashboard_token>" if loaded.settings.dashboard_token else token
    print(
        f"The dashboard: http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/?token={shown}",
        flush=True,
    )
    loaded.alerts.keep_checking()
    serve(site(authorize=by_token(token), app=loaded), listener)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each page waits 40 ms for an ack
    return listener


def serve(site: "ASGIApp", listener: socket.socket) -> None:
    import uvicorn

    # Without its access log, which would show the token.
    uvicorn.Server(uvicorn.Config(site, log_level="warning", access_log=False)).run([listener])


def alerts(as_json: JsonOption = False, app: AppOption = None) -> None:
    """Check for problems, send the alerts that are due, and exit with 1 if there is a problem. For cron."""
    problems = open_stored_app(app).alerts.check()
    if as_json:
        output.print_json([problem._asdict() for problem in problems])
    for problem in () if as_json else problems:
        output.say((problem.message, "red"))
    if problems:
        raise typer.Exit(1)
