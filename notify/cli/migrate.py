"""`notify migrate`."""

from notify.cli import output
from notify.cli.loading import open_app
from notify.cli.options import AppOption


def migrate(app: AppOption = None) -> None:
    """Make the tables and the brokers' queues, or bring them up to date."""
    from notify.queues.broker import Broker

    loaded = open_app(app)
    before = loaded.store.version()
    loaded.migrate()
    if before is None:
        output.say(f"Made the tables in {loaded.store.name}.")
    elif before == loaded.store.version():
        output.say(f"The tables in {loaded.store.name} are up to date.")
    else:
        output.say(f"Brought the tables in {loaded.store.name} up to date.")
    for link in loaded.queue.clients:
        if type(link.broker).prepare is not Broker.prepare:
            output.say(f"The queues in {link.broker.name} are ready.")
