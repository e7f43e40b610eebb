import pytest
from forum import create_app
from forum.notifications import Posted


@pytest.fixture
def client():
    client = create_app(TESTING=True, SQLALCHEMY_DATABASE_URI="sqlite://").test_client()
    for name in ("ada", "grace"):
        client.post("/join", data={"email": f"{name}@example.com"})
    return client


def test_the_other_members_hear_of_a_post(client, notify_fake):
    client.post("/posts", data={"text": "Tea at four?"})
    [sent] = notify_fake.sent(Posted)
    assert sent.recipient.email == "ada@example.com"
    assert "grace@example.com wrote post 1" in sent.mail.text


def test_nobody_hears_of_a_refused_one(client, notify_fake):
    assert client.post("/posts", data={"text": "casino"}).status_code == 422
    notify_fake.assert_nothing_sent()
