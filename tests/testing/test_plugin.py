import pytest

pytestmark = pytest.mark.processes

SHARED = """
import pytest
from notify import MailMessage, Notification, Recipient, configure

app = configure(sandbox=True, app_name="Shop", database="sqlite:///real.db")
ada = Recipient(mail="ada@example.com")

class Welcome(Notification):
    def via(self, person): return ["mail"]
    def to_mail(self, person): return MailMessage().line("Welcome")

def is_faked():
    return not app.notifier.uses_store
"""


def test_it_imports_nothing_in_a_suite_that_does_not_use_it(pytester):
    pytester.makepyfile("""
        import sys

        def test_modules():
            ours = sorted(name for name in sys.modules if name.split(".")[0] == "notify")
            assert ours == ["notify", "notify.testing", "notify.testing.plugin"]
            assert not {"sqlalchemy", "pydantic", "jinja2", "msgspec"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_bare_fake_lasts_as_long_as_the_test_or_fixture_that_started_it(pytester):
    pytester.makepyfile(
        SHARED
        + """
def test_bare():
    Notification.fake()
    assert is_faked()

def test_failing():
    Notification.fake()
    assert False

def test_undone():
    assert not is_faked()

@pytest.fixture(scope="class")
def wide():
    yield Notification.fake()
    assert is_faked()

class TestWide:
    def test_one(self, wide):
        ada.notify(Welcome())

    def test_two(self, wide):
        ada.notify(Welcome())
        wide.assert_count(2)

def test_undone_again():
    assert not is_faked()
"""
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=5, failed=1)


def test_notify_app_renders_like_the_real_app_but_touches_nothing_of_it(pytester, monkeypatch):
    monkeypatch.setenv("NOTIFY_QUEUE_URL", "sync")
    pytester.makepyfile(
        SHARED
        + """
@pytest.mark.parametrize("round", [1, 2])
def test_real(notify_app, round):
    configure(app_name="Shop", database="sqlite:///real.db")  # as an app factory would
    ada.notify(Welcome(), encrypted=True)
    assert notify_app.drain() == 1
    [kept] = notify_app.sandbox.messages()
    assert "Shop" in kept.path.read_text()
"""
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=2)
    assert not (pytester.path / "real.db").exists()
    assert not (pytester.path / ".notify").exists()
