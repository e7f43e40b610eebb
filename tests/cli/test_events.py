import subprocess
import sys

import pytest

from tests.support.workers import environment


def python(code):
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("app", "file", "events"), [("shop.app", "shop/app.py", "shop.events"), ("main", "main.py", "events")]
)
def test_what_make_writes_is_found_by_senders_workers_and_the_list(notify_program, write_file, app, file, events):
    write_file("pyproject.toml", f'[tool.notify]\napp = "{app}"\n')
    write_file(file, "from notify import configure\napp = configure()\n")
    if "." in app:
        write_file("shop/__init__.py")
    assert notify_program("make", "event", "order_shipped").code == 0
    for arguments in (["tell_customer", "--event", "OrderShipped", "--queued"], ["NoteIt", "--event", "JobFinished"]):
        assert "Import it" not in notify_program("make", "listener", *arguments).out
    listed = notify_program("events", "list", "--json").json
    assert [(row["event"], row["runs"]) for row in listed] == [("JobFinished", "at once"), ("OrderShipped", "queued")]
    assert python(f"import {app}\nfrom {events}.order_shipped import *\nOrderShipped().dispatch()") == ""
    worked = notify_program("work", "--stop-when-empty").out
    assert "Heard OrderShipped()" in worked
    assert "Heard JobFinished(" in worked


@pytest.mark.processes
def test_an_installed_app_finds_its_listeners_from_any_folder(write_file):
    write_file("site/shop/__init__.py", "from notify import Event, configure\nconfigure()\nclass Ping(Event): ...")
    write_file(
        "site/shop/listeners/deep/ping.py", "import notify, shop\nnotify.listen(shop.Ping)(lambda e: print('pong'))"
    )
    write_file("site/shop/listeners/deep/__init__.py")
    write_file("site/listeners.py", "raise SystemExit('of another project')")
    assert python("import sys; sys.path.append('site'); import shop; shop.Ping().dispatch()") == "pong\n"


@pytest.mark.processes
def test_a_broken_listeners_module_fails_every_dispatch(write_file):
    write_file("listeners.py", "import missing_dependency")
    code = "import notify\nfor _ in 'ab':\n try: notify.Event().dispatch()\n except ImportError as e: print(e.name)"
    assert python(code).split() == ["missing_dependency"] * 2


def test_the_setting_names_other_modules(notify, make_app):
    make_app(listeners="nowhere")
    assert "listeners names 'nowhere'" in notify("events", "list").error


def test_an_unknown_event_is_refused(notify):
    assert "notify make event Missing" in notify("make", "listener", "a", "--event", "Missing").error
