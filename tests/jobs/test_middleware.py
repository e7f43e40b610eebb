"""Users' own middleware."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

import pytest

from notify import Channel, Release, current_job
from tests.jobs.samples import AsyncTask, Task, layers, ran, rows, script, seen, waits
from tests.support.shop import Customer, Note, User

tenant = ContextVar("tenant", default=None)


@contextmanager
def sync_layer(name):
    ran.append(f"enter {name}")
    token = tenant.set(name)
    try:
        yield
    except BaseException as error:
        ran.append(type(error).__name__)
        raise
    finally:
        tenant.reset(token)
        ran.append(f"leave {name}")


@asynccontextmanager
async def async_layer(name):
    await asyncio.sleep(0)
    with sync_layer(name):
        yield


@pytest.fixture(params=[sync_layer, async_layer], ids=["with", "async with"])
def layer(request):
    return request.param


RUNS = {
    "queued": lambda app, job: (job.dispatch(), app.drain()),
    "now": lambda app, job: job.dispatch_now(),
    "awaited": lambda app, job: asyncio.run(job.adispatch_now()),
}


@pytest.mark.parametrize("run", RUNS)
def test_layers_nest_and_share_context_variables_with_the_job(app, task, layer, run):
    layers["task"] = lambda _: [sync_layer("outer"), layer("inner")]
    script["task"] = [lambda _: ran.append(tenant.get())]
    RUNS[run](app, task())
    assert ran == ["enter outer", "enter inner", "task", "inner", "leave inner", "leave outer"]
    assert (rows(app), tenant.get()) == ([], None)


def test_a_layer_sees_the_error_and_may_swallow_it(app, task, layer):
    layers["task"] = lambda _: [suppress(KeyError), layer("x")]
    script["task"] = [KeyError()]
    task().dispatch()
    app.drain()
    assert (ran, rows(app)) == (["enter x", "task", "KeyError", "leave x"], [])


def test_a_layer_may_put_the_job_off(app, task):
    @contextmanager
    def closed():
        raise Release(after=300)
        yield

    layers["task"] = lambda _: [closed()]
    task().dispatch(tries=1)
    app.drain()
    assert (ran, waits(app)) == ([], [300])


def test_layers_are_left_after_a_timeout(app, layer):
    layers["task"] = lambda _: [layer("x")]
    script["task"] = [lambda _: asyncio.Event().wait()]
    AsyncTask().dispatch(timeout=1)
    app.drain()
    assert ran == ["enter x", "task", "AttemptTimeout", "leave x"]


def test_a_layer_learns_that_its_job_was_given_up_on(app, eventually):
    go_on = threading.Event()
    layers["task"] = lambda _: [sync_layer("x")]
    script["task"] = [lambda _: go_on.wait(30)]
    Task().dispatch(timeout=1)
    app.drain()
    go_on.set()
    eventually(lambda: "leave x" in ran)
    assert ran == ["enter x", "task", "Interrupted", "leave x"]


def test_layers_are_left_after_ctrl_c_in_dispatch_now(app, layer):
    layers["task"] = lambda _: [layer("x")]
    script["task"] = [KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        Task().dispatch_now()
    assert ran == ["enter x", "task", "KeyboardInterrupt", "leave x"]


class Hanging(Channel):
    outbound = False
    keeps_connections = True

    async def send(self, route, message, delivery):
        await asyncio.Event().wait()


class Layered(Note):
    def middleware(self, recipient, channel):
        return [async_layer(channel)]


def test_layers_are_left_after_a_provider_times_out(make_app):
    app = make_app(channels={"push": Hanging()})
    Customer().notify(Layered(), timeout=1)
    app.drain()
    assert ran == ["enter push", "AttemptTimeout", "leave push"]


@pytest.mark.parametrize("with_async_layer", [False, True])
def test_on_leaving_a_layer_can_read_models_and_write(app, user, session, with_async_layer):
    @contextmanager
    def audit(job):
        try:
            yield
        except KeyError:
            seen["name"] = job.value.name
            current_job().session.add(User(name="Audit"))

    def spoil(job):
        job.value.name = "Half done"
        raise KeyError

    layers["task"] = lambda job: [audit(job), *[async_layer("x")] * with_async_layer]
    script["task"] = [spoil]
    Task(value=user).dispatch()
    app.drain()
    session.rollback()
    assert (seen["name"], [user.name for user in session.query(User)]) == ("Ada", ["Ada", "Audit"])


def test_what_is_no_context_manager_is_named(app):
    layers["task"] = lambda _: [sync_layer]
    Task().dispatch(tries=1)
    app.drain()
    assert "context managers, but gave a function" in app.failed.list()[0].error
