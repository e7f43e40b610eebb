import pytest

from notify import Fail
from tests.support.shop import Customer, Note

TAGS = [
    ["VIP"],
    ["vip"],
    ["VIP "],
    ["V_P", "%"],
    ['a"VIP'],
    ["é", "É"],
    ["e"],
    ["a,", ",b"],
    [","],
    ["\\"],
    ["😀"],
    ["1"],
]


@pytest.mark.databases
def test_a_tag_matches_only_itself(app, push):
    push.script = [Fail("no")] * len(TAGS)
    for tags in [*TAGS, []]:
        Customer().notify(Note(), tags=tags)
        app.drain()
    for tags in TAGS:
        for tag in tags:
            assert [row.tags for row in app.deliveries(tag=tag)] == [tags]
            assert [job.tags for job in app.failed.list(tag=tag)] == [tags]
    assert app.deliveries(tag="") == app.deliveries(tag="VI") == []
