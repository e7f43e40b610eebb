"""Options that several commands share."""

from typing import Annotated

import typer


def _or_from_before(context: typer.Context, value: str | None) -> str | None:
    """`notify --app shop status` is `notify status --app shop`."""
    return value or (context.parent.params.get("app") if context.parent else None)


AppOption = Annotated[
    str | None,
    typer.Option(
        "--app",
        metavar="MODULE",
        callback=_or_from_before,
        help="The module or script that calls configure(). Also NOTIFY_APP, or pyproject.toml.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
TenantOption = Annotated[str | None, typer.Option("--tenant", metavar="ID", help="Only of this tenant.")]
LimitOption = Annotated[
    int,
    typer.Option("--limit", "-n", min=0, max=10**9, metavar="N", show_default=True, help="The newest N; 0 for all."),
]


def group(help: str) -> typer.Typer:
    """Commands under one name. `--app` may also stand between that name and theirs."""
    commands = typer.Typer(no_args_is_help=True, rich_markup_mode=None)

    @commands.callback(help=help)
    def before(app: AppOption = None) -> None:
        pass

    return commands


def names_in(given: list[str] | None) -> list[str]:
    """Names given one by one or with commas, each once."""
    return list(dict.fromkeys(name.strip() for listed in given or () for name in listed.split(",")))
