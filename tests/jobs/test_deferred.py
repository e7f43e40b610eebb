import asyncio
import http.client
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from wsgiref.simple_server import make_server

import pytest
from sqlalchemy.orm import Session

from notify import batch, chain
from notify.middleware import DeferredASGIMiddleware, DeferredWSGIMiddleware
from tests.jobs.samples import Task, Unique, ran, rows, script
from tests.support.shop import User


@pytest.fixture
def app(make_app):
    return make_app(queue_url="deferred")


@contextmanager
def serving(view):
    def site(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])
        return view()

    with make_server("127.0.0.1", 0, DeferredWSGIMiddleware(site)) as server:
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        with closing(http.client.HTTPConnection("127.0.0.1", server.server_port, timeout=20)) as client:
            client.request("GET", "/")
            yield client.getresponse()
        thread.join()


async def request(view):
    async def site(scope, receive, send):
        await view()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b""})

    async def send(message):
        ran.append(message["type"])

    await DeferredASGIMiddleware(site)({"type": "http"}, None, send)


def test_a_wsgi_client_has_its_whole_response_while_the_job_still_runs(app, task):
    answered = threading.Event()
    script["task"] = [lambda _: ran.append(answered.wait(60))]

    def view():
        task().dispatch()
        return [b"thanks"]

    with serving(view) as response:
        assert response.read() == b"thanks"
        answered.set()
    assert ran == ["task", True]


def test_a_dispatch_from_a_streamed_body_waits_for_its_end(app):
    def view():
        yield b"one "
        chain([Task("a"), Task("b")]).dispatch()
        yield f"{ran} {rows(app)}".encode()

    with serving(view) as response:
        assert response.read() == b"one [] []"
    assert ran == ["a", "b"]


def test_a_view_that_raises_keeps_what_it_committed_and_no_more(app, engine):
    def view():
        with Session(engine) as session, session.begin():
            Task("committed").dispatch()
        with Session(engine) as session, session.begin():
            session.add(User())
            Task("rolled back").dispatch()
            raise KeyError

    with serving(view) as response:
        assert response.status == 500
    assert ran == ["committed"]


def test_asgi_runs_jobs_after_the_response_from_async_and_threaded_views(app, task):
    async def view():
        await task("async view").adispatch()
        await asyncio.to_thread(task("threaded view").dispatch)

    asyncio.run(request(view))
    assert ran == ["http.response.start", "http.response.body", "async view", "threaded view"]


def test_a_slow_job_takes_none_of_the_web_loops_threads(app):
    started, go_on = threading.Event(), threading.Event()
    script["task"] = [lambda _: (started.set(), go_on.wait(60))]

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        first = asyncio.create_task(request(Task().adispatch))
        while not started.is_set():
            await asyncio.sleep(0.01)
        await asyncio.wait_for(asyncio.to_thread(go_on.set), 20)
        await first

    asyncio.run(main())
    assert ran[-1] == "task"


def test_one_failure_stops_no_other_and_is_kept(app):
    script["bad"] = [ValueError()]

    async def view():
        await Task("bad").adispatch(tries=1)
        await Task("good").adispatch()

    asyncio.run(request(view))
    assert (ran[2:], app.failed.count()) == (["bad", "good"], 1)


def test_a_unique_job_is_not_run_beside_its_waiting_duplicate(app):
    Unique().dispatch(connection="database")
    asyncio.run(request(Unique().adispatch))
    assert "task" not in ran


class Sync(Task, connection="sync"):
    pass


class Stored(Task, connection="database"):
    pass


def test_in_a_mixed_batch_or_chain_it_still_waits_for_the_response(app):
    async def view():
        await batch([Task("a"), Sync("sync"), [Task("b"), Stored()]]).adispatch()

    asyncio.run(request(view))
    assert (ran[:3], sorted(ran[3:])) == (["sync", "http.response.start", "http.response.body"], ["a", "b"])


def test_a_duplicate_is_reported_although_its_write_waits(app):
    def keyed(key):
        return batch([Task()]).adispatch(idempotency_key=key)

    async def view():
        results.extend([await keyed("old"), await keyed("new"), await keyed("new")])
        results.extend([await Unique().adispatch(), await Unique().adispatch()])

    results = [asyncio.run(keyed("old"))]
    asyncio.run(request(view))
    assert [result.queued for result in results] == [1, 0, 1, 0, 1, 0]
    assert (results[1].id, results[3].id, results[3].finished) == (results[0].id, results[2].id, True)


def test_outside_a_request_it_runs_at_once(app):
    Task().dispatch()
    assert ran == ["task"]


def test_after_a_sync_step_it_still_waits_for_the_response(app):
    asyncio.run(request(chain([Sync("first"), Task("second"), Sync("third")]).adispatch))
    assert ran == ["first", "http.response.start", "http.response.body", "second", "third"]
