"""`QueueConformance` joins the parts of the suite."""

from notify.testing.conformance.faults import Faults
from notify.testing.conformance.features import Features


class QueueConformance(Features, Faults):
    """Subclass it as `TestMyBroker`, with a `queue_url` fixture that gives a URL or a driver for a real server."""
