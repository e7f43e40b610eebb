import pytest

from tests.cli.jobs import Fine
from tests.support.smtp_server import SmtpServer


@pytest.fixture(autouse=True)
def no_categories(monkeypatch):
    """Other tests' classes declare some."""
    monkeypatch.setattr("notify.monitoring.doctor.declared_categories", set())


def test_warnings_alone_exit_with_0(notify, app):
    ran = notify("doctor")
    assert ran.code == 0
    assert [row[:2] for row in ran.rows if row[:1] == ["warn"]] == [
        ["warn", name] for name in ("app", "sandbox", "queues")
    ]
    assert ran.out.endswith("0 problems, 3 warnings.\n")


def test_a_problem_exits_with_1(notify, app):
    Fine().dispatch(queue="reports")
    text, data = notify("doctor"), notify("doctor", "--json")
    assert (text.code, data.code, data.json["ok"]) == (1, 1, False)
    [problem] = [finding for finding in data.json["findings"] if finding["level"] == "fail"]
    assert problem["check"] == "queues"
    assert problem["message"] in text.out


def test_a_refused_smtp_login_is_told_in_plain_words(notify, make_app):
    with SmtpServer(login=("shop", "secret")) as server:
        server.reply("AUTH", "535 5.7.8 Wrong password", times=None)
        make_app(sandbox=False, mail_url=server.url, mail_from="shop@example.com")
        [problem] = [each["message"] for each in notify("doctor", "--json").json["findings"] if each["level"] == "fail"]
    assert problem.startswith(f"mail_url: 127.0.0.1:{server.port} did not accept the login (535 5.7.8 Wrong password)")


def test_settings_that_do_not_load_are_a_finding(notify, monkeypatch):
    monkeypatch.setenv("NOTIFY_LEASE", "soon")
    ran = notify("doctor", "--json")
    [finding] = ran.json["findings"]
    assert (ran.code, finding["level"]) == (1, "fail")
    assert "NOTIFY_LEASE" in finding["message"]


def test_a_new_project_is_healthy_and_gets_no_database(notify, write_file, tmp_path):
    write_file("setup_notify.py", "print('chatter')")
    data = notify("doctor", "--json", "--app", "setup_notify").json
    assert {finding["level"] for finding in data["findings"]} == {"ok", "note"}
    assert not list(tmp_path.glob("*.db*"))
