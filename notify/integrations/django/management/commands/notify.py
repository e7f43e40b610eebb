"""`manage.py notify …`."""

import os
from argparse import REMAINDER, ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from notify.cli.main import main


class Command(BaseCommand):
    help = "Runs a notify command, such as work, status or failed list."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Every option is the command's own, but for the one that manage.py has acted on."""
        _run([word for word in argv[2:] if not word.startswith("--settings=")])

    def handle(self, *args: str, **options: Any) -> None:
        try:
            _run(list(args))
        except SystemExit as end:
            if end.code:
                raise CommandError(f"notify {' '.join(args)} failed.") from None


def _run(words: list[str]) -> None:
    os.environ["NOTIFY_APP"] = "notify.integrations.django.setup"
    main(words)
