"""A user's Celery module. Its settings come from the environment."""

import os

from notify import configure
from tests.support.celery_apps import celery_queue

queue, celery = celery_queue(os.environ["FLEET_BROKER"], os.environ["FLEET_QUEUE"])
app = configure(queue_url=queue)
celery.conf.imports = os.environ.get("FLEET_IMPORTS", "").split()
