"""Celery apps, and real Celery workers for them."""

import signal
from contextlib import suppress

import psutil
from celery import Celery

from notify import CeleryQueue
from tests.support.brokers import new_prefix
from tests.support.workers import WorkCommand, Workers


def celery_queue(broker_url, name):
    celery = Celery(broker=broker_url.partition("?")[0], set_as_current=False)
    celery.conf.update(task_default_queue=name, worker_enable_remote_control=False)
    # Short, so that Redis repeats whatever is held for long, as it would after an hour.
    celery.conf.broker_transport_options = {"visibility_timeout": 2, "polling_interval": 0.2}
    return CeleryQueue(celery), celery


class CeleryCommand(WorkCommand):
    program = ("celery", "--app", "tests.support.fleet:celery", "worker", "--without-gossip", "--without-mingle")

    @property
    def children(self):
        with suppress(psutil.NoSuchProcess):
            return [child.pid for child in psutil.Process(self.pid).children()]
        return []

    def kill(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)  # or it would replace the children as they die
        super().kill()


class Fleet(Workers):
    def __init__(self, folder, broker_url, imports, **settings):
        super().__init__(folder, **settings)
        self._variables = {"FLEET_BROKER": broker_url, "FLEET_QUEUE": new_prefix(), "FLEET_IMPORTS": imports}

    def queue(self):
        """For a sender."""
        return celery_queue(self._variables["FLEET_BROKER"], self._variables["FLEET_QUEUE"])[0]

    def start(self, *arguments, **settings):
        settings = {**self.settings, **settings}
        self.commands.append(CeleryCommand([*arguments, "--loglevel", "INFO"], self.folder, settings, self._variables))
        return self.commands[-1]
