import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest

ALL = "mail,database,slack,sms"
PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"


@pytest.fixture
def project(write_file):
    write_file("pyproject.toml", '[tool.notify]\napp = "market.setup"')
    write_file("src/market/__init__.py")
    write_file("src/market/setup.py", "raise RuntimeError('make needs no working app')")


def made(module, name):
    invalidate_caches()
    return getattr(import_module(module), name)


def test_a_notification_is_sent_on_each_of_its_channels(notify, project, app, user):
    ran = notify("make", "notification", "OrderShipped", "--channel", ALL)
    assert ran.out.startswith("Wrote src/market/notifications/order_shipped.py\nLook at it")

    user.notify(made("market.notifications.order_shipped", "OrderShipped")())
    app.drain()

    assert {row.channel: row.state for row in app.deliveries()} == dict.fromkeys(ALL.split(","), "sent")
    assert "Order shipped" in app.sandbox.messages("sms")[0].text
    assert user.inbox.all()[0].data == {"title": "Order shipped"}


def test_a_mail_is_sent(notify, project, app):
    notify("make", "mail", "Receipt")
    made("market.mail.receipt", "Receipt")().send("ada@example.com")
    app.drain()
    assert b"Subject: Receipt" in app.sandbox.messages("mail")[0].files["eml"].read_bytes()


def test_a_job_runs(notify, project, app, capsys):
    notify("make", "job", "BuildReport")
    made("market.jobs.build_report", "BuildReport")().dispatch()
    app.drain()
    assert capsys.readouterr().out == "Ran BuildReport().\n"


@pytest.mark.parametrize("kind", ["notification", "mail"])
def test_the_command_that_it_suggests_works(notify, kind):
    *_, advice, suggested = notify("make", kind, "Welcome").out.splitlines()
    assert "so that workers find it" in advice
    assert "Welcome.mail.html" in notify(*suggested.partition(": notify ")[2].split()).out


@pytest.mark.processes
def test_the_files_pass_ruff(notify, project):
    longest = "Ab" * 25
    for channels in (ALL, "database", "mail"):
        notify("make", "notification", longest, "--channel", channels, "--folder", f"src/by_{len(channels)}")
    notify("make", "mail", longest)
    notify("make", "job", longest)
    files = list(Path("src").rglob("ab_*.py"))
    assert len(files) == 5
    for check in (
        ["check", "--config", PYPROJECT],
        ["check", "--isolated"],
        ["format", "--check", "--config", PYPROJECT],
    ):
        done = subprocess.run([sys.executable, "-m", "ruff", *check, "--no-cache", *files], capture_output=True)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("typed", "name", "file"),
    [
        ("invoice_paid", "InvoicePaid", "invoice_paid"),
        ("invoice-paid.py", "InvoicePaid", "invoice_paid"),
        ("invoice paid", "InvoicePaid", "invoice_paid"),
        ("SendSMSCode", "SendSMSCode", "send_sms_code"),
        ("Café", "Café", "café"),
    ],
)
def test_names_as_people_type_them(notify, typed, name, file):
    notify("make", "job", typed)
    assert f"class {name}(Job):" in Path(f"jobs/{file}.py").read_text(encoding="utf-8")


@pytest.mark.parametrize("typed", ["", "2fa", "../up", 'a"b', "Job", "import", "None", "A" * 51])
def test_a_name_that_cannot_work_is_refused(notify, tmp_path, typed):
    assert "name" in notify("make", "job", typed).error
    assert not list(tmp_path.iterdir())


def test_it_never_overwrites(notify, write_file):
    mine = write_file("jobs/tidy.py", "# mine")
    assert "exists already" in notify("make", "job", "Tidy").error
    assert mine.read_text() == "# mine"


def test_it_hides_no_module(notify, project, write_file):
    write_file("src/market/jobs.py")
    assert notify("make", "job", "Tidy").out == "Wrote src/market/tidy.py\n"
    assert "would hide Python's own email" in notify("make", "mail", "Email", "--folder", ".").error


def test_an_unknown_channel_and_a_folder_that_cannot_be_made(notify, write_file):
    assert "Did you mean 'mail'?" in notify("make", "notification", "Hello", "--channel", "email").error
    write_file("taken")
    assert "cannot be written" in notify("make", "job", "Tidy", "--folder", "taken/jobs").error
