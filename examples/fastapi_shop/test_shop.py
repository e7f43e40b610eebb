import os
import tempfile

import pytest
from fastapi.testclient import TestClient

folder = tempfile.TemporaryDirectory()
os.environ["DATABASE_URL"] = f"sqlite+aiosqlite:///{folder.name}/test.db"

from shop import OrderPlaced, site  # noqa: E402


@pytest.fixture
def client():
    with TestClient(site) as client:
        client.post("/join", data={"email": "ada@example.com"})
        yield client


def test_an_order_is_confirmed(client, notify_fake):
    client.post("/orders", data={"tea": "Assam"})
    [sent] = notify_fake.sent(OrderPlaced)
    assert "Your Assam is on its way." in sent.mail.text


def test_a_refused_order_is_not(client, notify_fake):
    assert client.post("/orders", data={"tea": "Silver Needle"}).status_code == 409
    notify_fake.assert_nothing_sent()
