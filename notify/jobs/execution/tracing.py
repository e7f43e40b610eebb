"""A job remembers the OpenTelemetry trace that queued it, and each attempt is a span of that trace.

Nothing is imported here. A process that traces has loaded OpenTelemetry itself, and any other pays nothing.
"""

import sys
from functools import cache
from typing import Any

from notify.jobs.execution.attempt import Attempt
from notify.jobs.execution.outcome import Outcome
from notify.payload.classes import short_name
from notify.queues.base import BULK

_API = "opentelemetry.trace"


@cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()  # not the app's own, whose baggage may hold personal data


def current_trace() -> dict[str, str]:
    carrier: dict[str, str] = {}
    if _API in sys.modules:
        _propagator().inject(carrier)
    return carrier


def begin(attempt: Attempt) -> None:
    """Start the attempt's span, and make it the current one in the attempt's own context."""
    trace = sys.modules.get(_API)
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return
    from opentelemetry.context import Context, attach

    job, name = attempt.job, short_name(attempt.envelope.name)
    sender, lane = _propagator().extract(attempt.envelope.trace, Context()), attempt.lane
    attributes = {
        "messaging.system": "notify",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": job.partition.queue,
        "messaging.message.id": job.id,
        "notify.lane": lane,
        "notify.attempt": attempt.current.attempt,
    }
    # A million deliveries in one trace would be of no use, so a bulk send's are linked to it.
    links = [trace.Link(trace.get_current_span(sender).get_span_context())] if job.partition.rank == BULK else []
    attempt.span = trace.get_tracer("notify").start_span(
        f"{name} {lane}", Context() if links else sender, trace.SpanKind.CONSUMER, attributes, links
    )
    attach(trace.set_span_in_context(attempt.span))


def end(outcome: Outcome) -> None:
    span, outcome.attempt.span = outcome.attempt.span, None
    if span is None:
        return
    span.set_attribute("notify.state", outcome.state)
    if outcome.state in ("failed", "retrying"):  # the reason has no secrets, while the exception may
        span.set_status(sys.modules[_API].StatusCode.ERROR, outcome.reason)
        span.set_attribute("error.type", _type_name(outcome))
    span.end()


def _type_name(outcome: Outcome) -> str:
    if outcome.error is None:
        return outcome.error_type or "_OTHER"
    kind = type(outcome.error)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
