import json
import os

import boto3
import pytest

from notify import BrokerError, OptionError, send_to_many
from notify.queues.base import Partition
from notify.testing.conformance.samples import Notice, Reader, Writes, lines_of
from tests.queues.test_redis import broker_findings


@pytest.fixture
def sqs(moto):
    return boto3.client("sqs", "eu-central-1", endpoint_url=f"http://127.0.0.1:{moto.port}")


def queues_of(sqs, url):
    prefix = url.partition("prefix=")[2].partition("&")[0]
    return {found.rpartition("--")[2]: found for found in sqs.list_queues(QueueNamePrefix=prefix).get("QueueUrls", ())}


def events_of(app):
    return app.queue.broker_of("default")._client().meta.events


def test_migrate_makes_the_queues_and_the_doctor_checks_them(make_app, moto, sqs):
    app = make_app(queue_url=(url := moto.url("&queues=high")))
    app.migrate()
    queues = queues_of(sqs, url)
    assert {"default-mail-single", "default-push-bulk", "high-jobs-single"} <= queues.keys()
    assert broker_findings(app)[0][0] == "ok"
    sqs.set_queue_attributes(QueueUrl=queues["high-jobs-single"], Attributes={"MessageRetentionPeriod": "60"})
    [(level, message)] = broker_findings(app)
    assert (level, "high-jobs-single drops jobs early" in message) == ("warn", True)


def test_the_refused_part_of_a_batch_goes_later_and_the_rest_once(make_app, moto):
    app = make_app(queue_url=moto.url())
    dropped = []

    def drop_last(params, **_):
        dropped.append(params["Entries"].pop())

    def report(parsed, **_):
        parsed["Failed"] = [{"Id": dropped[-1]["Id"], "Code": "InternalError", "SenderFault": False}]

    hooks = {"provide-client-params.sqs.SendMessageBatch": drop_last, "after-call.sqs.SendMessageBatch": report}
    for event, hook in hooks.items():
        events_of(app).register(event, hook)
    send_to_many([Reader(str(number)) for number in range(5)], Notice("journal"))
    for event, hook in hooks.items():
        events_of(app).unregister(event, hook)
    assert [stats.due for stats in app.queue.stats(app.clock.now())] == [1, 4]
    assert (app.drain(), len(lines_of("journal"))) == (5, 5)


def test_a_delete_that_fails_under_http_200_repeats_nothing(make_app, moto, eventually):
    app = make_app(queue_url=moto.url(), lease=1)
    Writes("journal", "a").dispatch()

    def refuse(**_):
        failed = [{"Id": "0", "Code": "InternalError", "SenderFault": False}]
        return type("Reply", (), {"status_code": 200}), {"Successful": [], "Failed": failed}

    events_of(app).register("before-call.sqs.DeleteMessageBatch", refuse)
    runner = app.runner()
    [job] = app.queue.claim(Partition("default", "jobs"), 1, 1e18, "worker", 1)
    assert runner.settle([runner.conclude(runner.open(job), None)])[0] == {job.id: "worker"}
    events_of(app).unregister("before-call.sqs.DeleteMessageBatch", refuse)
    eventually(lambda: app.queue.heads())
    assert (app.drain(), app.queue.stats(0)) == (0, [])


def test_batches_keep_to_ten_messages_and_a_mebibyte_of_allowed_characters(make_app, moto):
    app = make_app(queue_url=moto.url())
    batches = []
    events_of(app).register("provide-client-params.sqs.SendMessageBatch", lambda params, **_: batches.append(params))
    for size in (*[10] * 12, *[150_000] * 4):
        Writes("journal", os.urandom(size).hex() + "\uffff").dispatch(delay=1)
    app.clock.advance(1)
    app.queue.relay()
    bodies = [[entry["MessageBody"] for entry in batch["Entries"]] for batch in batches]
    assert (sum(map(len, bodies)), max(map(len, bodies))) == (16, 10)
    assert all(len("".join(batch).encode()) <= 2**20 and "\uffff" not in "".join(batch) for batch in bodies)
    assert "\uffff" in json.loads(bodies[0][0])["envelope"]


def test_a_deleted_queue_is_made_again(make_app, moto, sqs, eventually):
    app = make_app(queue_url=(url := moto.url()))
    sqs.delete_queue(QueueUrl=queues_of(sqs, url)["default-jobs-single"])
    Writes("journal", "a").dispatch()
    eventually(lambda: not app.queue.relay())
    assert app.drain() == 1


@pytest.mark.parametrize("name", ["with.dot", "x" * 64])
def test_a_name_that_sqs_cannot_have_is_refused_at_the_call(make_app, moto, name):
    make_app(queue_url=moto.url())
    with pytest.raises(OptionError, match="Choose another name"):
        Writes("journal", "a").dispatch(queue=name)


def test_credentials_come_from_the_usual_chain(make_app, moto, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(BrokerError, match="Unable to locate credentials"):
        make_app(queue_url=moto.url())
    (tmp_path / "credentials").write_text("[shop]\naws_access_key_id = testing\naws_secret_access_key = testing\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "shop")
    assert broker_findings(make_app(queue_url=moto.url()))[0][0] == "ok"


def test_a_queue_that_can_never_be_pushed_to_holds_up_no_other(make_app, moto, eventually):
    make_app()
    for queue in ("a.dotted", "default"):
        Writes("journal", queue).dispatch(queue=queue)
    app = make_app(queue_url=moto.url())
    eventually(lambda: [line.queue for line in app.queue.relay()] == ["a.dotted"])
    assert "a.dotted" in str(app.queue.outage())


def test_the_doctor_names_a_queue_that_refuses_large_jobs(make_app, moto, sqs):
    app = make_app(queue_url=(url := moto.url()))
    small = {"MaximumMessageSize": "262144"}
    sqs.set_queue_attributes(QueueUrl=queues_of(sqs, url)["default-jobs-single"], Attributes=small)
    [(level, message)] = broker_findings(app)
    assert (level, "MaximumMessageSize" in message) == ("warn", True)
