import pytest

from tests.events import samples


@pytest.fixture(autouse=True)
def heard():
    yield samples.heard
    samples.heard.clear()
    for function in (samples.keep, samples.keep_async):
        vars(function).pop("job_class", None)
