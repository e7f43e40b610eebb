import os
import re
from datetime import timedelta
from pathlib import Path

import pytest

import notify
from notify import App, Channel, ConfigurationError, NotifyError, configure
from notify.context import current_app
from notify.settings import Arguments, Settings
from tests.support.shop import Customer, Note, Push

ENV = 'NOTIFY_APP_NAME="Café № 1"\nexport NOTIFY_LEASE=12 # seconds\nNOTIFY_SANDBOX=true\nNOTIFY_URL=\nOTHER=1\n'


def test_arguments_win_over_the_environment_and_that_over_the_file(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("NOTIFY_APP_NAME=file\nNOTIFY_URL=https://file\nNOTIFY_LOCALE=ru\n")
    monkeypatch.setenv("NOTIFY_APP_NAME", "environment")
    monkeypatch.setenv("NOTIFY_URL", "https://environment")
    settings = configure(app_name="argument", lease=timedelta(minutes=1)).settings
    assert (settings.app_name, settings.url, settings.locale, settings.lease) == (
        "argument",
        "https://environment",
        "ru",
        60,
    )


@pytest.mark.parametrize("saved", [ENV, "\ufeff" + ENV, ENV.replace("\n", "\r\n")])
def test_the_default_app_is_built_from_the_project_roots_file(tmp_path, monkeypatch, saved):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / ".env").write_bytes(saved.encode())
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    Customer().notify(Note("hi", "mail"))
    app = current_app()
    assert (app.settings.app_name, app.lease, app.settings.url, app.drain()) == ("Café № 1", 12, None, 1)
    assert (tmp_path / "notify.db").exists()


@pytest.mark.parametrize("own", ["", "notify_Lease=12"])
def test_the_lines_of_other_programs_in_the_file_set_nothing(tmp_path, own):
    (tmp_path / ".env").write_text(f"SANDBOX=true\nSECRET_KEY=short\nURL=https://other\n{own}")
    settings = configure().settings
    assert (settings.sandbox, settings.secret_key, settings.url) == (False, None, None)
    assert settings.lease == (12 if own else 30)


def test_a_file_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / ".env").write_text(ENV, encoding="utf-16")
    with pytest.raises(ConfigurationError, match=r"\.env is not UTF-8"):
        configure()


def test_a_line_that_cannot_be_read_is_not_passed_over(tmp_path):
    (tmp_path / ".env").write_text("OTHER=1\nNOTIFY_SANDBOX: true\n")
    with pytest.raises(ConfigurationError, match="Line 2"):
        configure()


def test_lists_and_mappings_from_the_environment(monkeypatch):
    monkeypatch.setenv("NOTIFY_MAIL_URL", "smtp://u:a,b@one.test, smtps://two.test")
    monkeypatch.setenv("NOTIFY_MAILERS", '{"bulk": "smtp://three.test"}')
    monkeypatch.setenv("NOTIFY_LINK_SCHEMES", "App://, sms")
    monkeypatch.setenv("NOTIFY_RATE_LIMITS", '{"sms": "30/s", "mail": "100 / 5 minutes"}')
    settings = configure().settings
    assert settings.mail_url == ["smtp://u:a,b@one.test", "smtps://two.test"]
    assert (settings.mailers, settings.link_schemes) == ({"bulk": ["smtp://three.test"]}, ["app", "sms"])
    assert settings.rate_limits == {"sms": (30, 1), "mail": (100, 300)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mail_ulr": "x"}, "Did you mean 'mail_url'"),
        ({"pools": {"main": {"max_process": 2}}}, "max_processes"),
        ({"queue_url": "kafka://:hunter2@host"}, "queue_url"),
        ({"connections": {"fast": "kafka://hunter2"}}, "connections"),
        ({"channels": [Push()]}, "give each channel a name"),
        ({"mail_url": "smtp://a.test", "mailers": {"default": "smtp://b.test"}}, "set one of the two"),
        ({"lease": 0}, "lease"),
        ({"sandbox": "maybe"}, "NOTIFY_SANDBOX"),
        ({"secret_key": "hunter2"}, "at least 16"),
        ({"database": "hunter2"}, "must be an engine or a URL"),
        ({"mail_url": "http://user:hunter2@host"}, "mail_url"),
        ({"rate_limits": {"sms": "30/ms"}}, "is not a rate"),
        ({"rate_limits": {"smss": "30/s"}}, "Did you mean 'sms'"),
        ({"channels": {"push": Push}}, "must be an instance"),
        ({"channels": {"push": Channel()}}, "with send"),
        ({"channels": {"my-push": Push()}}, "cannot name a channel"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_shown(settings, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        configure(**settings)
    assert "hunter2" not in str(raised.value)


def test_no_repr_shows_a_secret():
    app = configure(
        database="postgresql://u:hunter2@127.0.0.1/x",
        mail_url="smtp://u:hunter2@host.test",
        slack_token="xoxb-hunter2",
        vonage_secret="hunter2",
        secret_key="hunter2" * 3,
    )
    assert "hunter2" not in repr((app, app.settings, str(app.settings), app.channels))


def test_building_an_app_touches_no_file_and_the_sandbox_is_off_unasked(tmp_path):
    assert not configure().sandbox.enabled
    assert list(tmp_path.iterdir()) == []


def test_an_activated_app_overrides_the_default_for_a_block(app, tmp_path):
    other = App(database=f"sqlite:///{tmp_path}/other.db", sandbox=True)
    with other.activate():
        Customer().notify(Note("other", "database"))
    assert (app.drain(), other.drain(), Customer().inbox.all()) == (0, 1, [])
    other.close()


@pytest.mark.databases
@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.processes
def test_a_process_that_sends_forks_and_sends_from_both_sides_loses_nothing(app):
    Customer().notify(Note("before", "database"))
    app.drain()
    child = os.fork()
    try:
        for number in range(30):
            Customer().notify(Note(f"{bool(child)} {number}", "database"))
        app.drain()
        if not child:
            app.close()
            os._exit(0)
    finally:
        if not child:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    app.drain()
    assert len({item.data["text"] for item in Customer().inbox.all(limit=None)}) == 61


def test_the_typed_arguments_and_the_manual_cover_every_setting():
    manual = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert set(Arguments.__annotations__) == set(Settings.model_fields)
    assert set(Settings.model_fields) <= set(re.findall(r"`(\w+)`", manual))


def test_every_export_resolves_and_every_error_has_the_one_root():
    exported = [getattr(notify, name) for name in notify.__all__]
    assert all(issubclass(e, NotifyError) for e in exported if isinstance(e, type) and issubclass(e, Exception))
