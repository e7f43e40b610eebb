from .conformance.loopback import HttpResponse as HttpResponse
from .conformance.providers import ProviderConformance as ProviderConformance
from .conformance.suite import QueueConformance as QueueConformance
from .events import EventFake as EventFake
from .fake_pipeline import FakeSend as FakeSend
from .fake_pipeline import Skipped as Skipped
from .jobs import JobFake as JobFake
from .notifications import NotificationFake as NotificationFake
