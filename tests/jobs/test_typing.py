import subprocess
import sys
from pathlib import Path

import pytest

USER_CODE = """
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import assert_type

from notify import Batch, Job, Retry, batch, chain, configure, current_job, job
from notify.middleware import Middleware, RateLimited, ThrottleExceptions, WithoutOverlapping

@contextmanager
def timed() -> Iterator[None]:
    yield

@asynccontextmanager
async def traced() -> AsyncIterator[str]:
    yield "span"

@dataclass(slots=True)
class Encode(Job, tries=3, backoff=[10, timedelta(minutes=1)], unique=True, aliases=["old.Encode"]):
    id: int
    def handle(self) -> None:
        raise Retry(after=current_job().attempt)
    def on_failure(self, error: Exception) -> None: ...
    def unique_id(self) -> int:
        return self.id
    def middleware(self) -> list[Middleware]:
        return [timed(), traced(), WithoutOverlapping(self.id), ThrottleExceptions("api", on=(OSError, KeyError))]

class Publish(Job):
    async def handle(self) -> int:
        return 1
    async def on_failure(self, exc: BaseException) -> None: ...
    def middleware(self) -> list[RateLimited]:
        return [RateLimited("api", 5, per=timedelta(seconds=1))]

@job(queue="low")
def resize(photo: str, size: int = 100) -> bytes:
    return b""

@job
async def ping(host: str) -> bool:
    return True

async def main() -> None:
    assert_type(resize("a"), bytes)
    assert_type(await ping("h"), bool)
    await ping.adispatch("h")
    resize.job("a", size=5).dispatch(delay=5)
    steps = [Encode(1), Publish()]
    chain(steps, catch=Publish()).dispatch()
    chain([Encode(1), batch([resize.job("a")]), Publish()]).dispatch(queue="video")
    assert_type(batch([Encode(1), [Encode(2), Publish()]], then=Publish()).dispatch(), Batch)
    assert_type((await batch(Encode(n) for n in range(3)).adispatch()).progress, int)
    assert_type(configure().failed.list(queue="low", limit=5)[0].errors, list[str])
    with Job.fake() as fake:
        fake.assert_dispatched(resize, times=1, queue="low")

    resize.dispatch(5)  # type: ignore[arg-type]
    Encode(1).dispatch(trys=3)  # type: ignore[call-arg]
    chain([Encode])  # type: ignore[list-item]
"""


@pytest.mark.timeout(400)
@pytest.mark.processes
def test_users_code_passes_strict_mypy_and_their_mistakes_do_not(tmp_path):
    (tmp_path / "user.py").write_text(USER_CODE)
    # From the project's folder, to share its cache. Under --strict an ignore that is not needed is an error.
    command = [sys.executable, "-m", "mypy", "--strict", str(tmp_path / "user.py")]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
