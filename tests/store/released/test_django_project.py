import json
import re
from pathlib import Path

import pytest

from tests.store.released.making import run_django
from tests.store.released.test_finishing import RELEASES, load
from tests.support.smtp_server import SmtpServer


@pytest.mark.processes
@pytest.mark.parametrize("release", RELEASES[1:])
def test_djangos_mail_arrives_whole_and_its_tasks_keep_their_results(release, tmp_path):
    dump = Path(__file__).with_name(f"{release}-django.sql").read_text("utf-8")
    load(dump, f"sqlite:///{tmp_path}/store.db")
    ids = re.findall(r"""^INSERT INTO "notify_results" VALUES\('(\w+)'""", dump, re.MULTILINE)
    with SmtpServer() as smtp:
        soon, later = map(json.loads, run_django(f"finish(*{ids})", tmp_path, SMTP_URL=smtp.url).splitlines())
    ended = {
        "6": ["SUCCESSFUL", 3, []],
        "1": ["FAILED", None, ["builtins.ZeroDivisionError"]],
        "8": ["SUCCESSFUL", 4, []],
    }
    assert (soon, later) == (ended | {"10": ["READY", None, []]}, ended | {"10": ["SUCCESSFUL", 5, []]})

    [mail] = smtp.messages
    letter = mail.parsed
    assert mail.recipients == ["ada@example.com", "blind@example.com"]
    headers = [letter[name] for name in ("Subject", "Message-ID", "X-Order", "Bcc")]
    assert headers == ["Reset", "<reset@example.com>", "7", None]
    assert letter.get_body(["html"]).get_content().strip() == "<p>Follow the link.</p>"
    assert [part.get_content() for part in letter.iter_attachments()] == [bytes(range(256))]
