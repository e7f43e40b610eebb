"""Every Python example in the README and the manual runs, and every link between the pages holds."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import inspect

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n)?(`{3,})(\w*)\n(.*?)^\2$", re.MULTILINE | re.DOTALL)
TUTORIAL = ROOT / "docs" / "tutorial.md"  # test_end_to_end.py follows it
WITH_EXAMPLES = [page for page in PAGES if page != TUTORIAL and "```python" in page.read_text("utf-8")]


def run(*arguments):
    environment = {**os.environ, "NOTIFY_SANDBOX": "1", "NOTIFY_SECRET_KEY": "a key for the examples alone"}
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def write_files(page, folder):
    """Write the blocks that name a file, joining those that name the same one. Return the other Python blocks."""
    script = []
    for name, _, language, code in BLOCK.findall(page.read_text("utf-8")):
        if name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("a", encoding="utf-8") as file:
                file.write(code)
        elif language == "python":
            script.append(code)
    return script


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
@pytest.mark.processes
def test_the_examples_of_a_page_run_as_one_script(page, tmp_path):
    script = write_files(page, tmp_path)
    modules = [path.name for path in tmp_path.glob("*.py")]
    if (tmp_path / "config" / "settings.py").exists():
        run("-m", "django", "check", "--settings=config.settings")
        run("-m", "django", "test", "shop.tests", "--settings=config.settings")
        return
    assert script or modules
    if script:
        (tmp_path / "page.py").write_text("\n".join(script), "utf-8")
        run("page.py")
    for module in modules:
        run(*(["-m", "pytest"] if module.startswith("test_") else []), module)


# Both runs create user 1 and use the same idempotency key.
SIGNUP_TEST = """
import pytest
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from notify import Notifiable, Notification


class Base(DeclarativeBase):
    pass


class User(Notifiable, Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


class Welcome(Notification):
    def via(self, user):
        return ["database"]

    def to_database(self, user):
        return {"title": f"Welcome, {user.name}"}


@pytest.mark.parametrize("name", ["Ada", "Grace"])
def test_a_new_user_is_welcomed(engine, notify_app, name):
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.add(user := User(id=1, name=name))
        user.notify(Welcome(), idempotency_key="welcome")
        session.commit()

        assert notify_app.drain() == 1
        assert [item.data["title"] for item in user.inbox.all()] == [f"Welcome, {name}"]
"""


@pytest.mark.databases("postgres")
def test_the_example_keeps_tests_on_a_shared_postgres_apart(app, engine, tmp_path, monkeypatch):
    write_files(ROOT / "docs" / "testing.md", tmp_path)
    (tmp_path / "postgres" / "test_signup.py").write_text(SIGNUP_TEST, "utf-8")
    monkeypatch.setenv("TEST_DATABASE_URL", engine.url.render_as_string(hide_password=False))
    assert "2 passed" in run("-m", "pytest", "postgres")
    assert set(inspect(engine).get_schema_names()) == {"information_schema", "public"}
    assert app.deliveries() == []  # the store in `public` was left alone


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_hold_and_the_index_lists_the_page(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    targets = re.findall(r'(?:\]\(|src=")(?!https?:|#)([^)"#]+)', prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.name in ("README.md", "index.md") or f"]({page.name}) |" in (ROOT / "docs" / "index.md").read_text(
        "utf-8"
    )


@pytest.mark.processes
def test_the_demo_ends_with_its_deliveries_and_the_mail():
    output = run(ROOT / "examples" / "quickstart.py")
    assert len(re.findall(r"(mail|database|slack|sms) .* sent ", output)) == 4
    assert "$12.00" in Path(output.split("The mail: ")[1].strip()).read_text("utf-8")


@pytest.mark.processes
def test_the_example_goes_from_an_event_through_a_queued_listener_to_a_mail():
    assert "https://example.com/track/ZX81" in run(ROOT / "examples" / "order_shipped.py")
