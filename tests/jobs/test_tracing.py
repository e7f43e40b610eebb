"""In processes of their own, since a tracer provider can be set only once."""

import json
import subprocess
import sys

import pytest

from tests.support.workers import Workers, environment

TRACED_APP = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from notify import Fail, Job, configure, send_to_many
from tests.support.shop import Customer, Note

provider = TracerProvider()
exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: span.to_json(None) + "\\n")
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")
configure(sandbox=True)


class Pack(Job):
    def handle(self):
        with tracer.start_as_current_span("label"):
            Ship().dispatch()


class Ship(Job):
    async def handle(self):
        raise Fail("No van.")


class Sweep(Job):
    def handle(self):
        pass


def request():
    with tracer.start_as_current_span("request"):
        Customer().notify(Note("hello", "mail"))
        send_to_many([Customer(2)], Note("hello", "database"))
        Pack().dispatch()
    Sweep().dispatch()
"""


@pytest.mark.processes
def test_attempts_join_the_trace_of_the_request_that_sent_them(app, database_url, tmp_path):
    (tmp_path / "traced.py").write_text(TRACED_APP)
    sending = [sys.executable, "-c", "import traced; traced.request()"]
    subprocess.run(sending, env=environment(database=database_url), check=True)
    with Workers(tmp_path, database=database_url, app="traced") as workers:
        workers.run()
    spans = {span["name"]: span for span in map(json.loads, (tmp_path / "spans").read_text().splitlines())}
    names = {span["context"]["span_id"]: name for name, span in spans.items()}
    parents = {name: names.get(span["parent_id"]) for name, span in spans.items()}
    expected = {"Note mail": "request", "Pack jobs": "request", "label": "Pack jobs", "Ship jobs": "label"}
    assert parents.items() >= {**expected, "Sweep jobs": None, "Note database": None}.items()
    assert spans["Ship jobs"]["context"]["trace_id"] == spans["request"]["context"]["trace_id"]
    assert spans["Ship jobs"]["status"] == {"status_code": "ERROR", "description": "No van."}
    assert spans["Ship jobs"]["attributes"]["error.type"] == "notify.errors.Fail"
    assert spans["Pack jobs"]["attributes"]["messaging.operation.name"] == "process"
    assert "error.type" not in spans["Pack jobs"]["attributes"]
    [link] = spans["Note database"]["links"]
    assert link["context"]["trace_id"] == spans["request"]["context"]["trace_id"]
