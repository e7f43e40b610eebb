import asyncio
import threading

import pytest

from notify._util.threads import ThreadPool


def test_calls_that_run_together_neither_wait_behind_nor_share_the_fate_of_one_another():
    release = threading.Event()

    async def main():
        pool = ThreadPool()
        before = pool.run_in_batch(lambda: "before")
        blocked = pool.run_in_batch(release.wait, 60)
        broken = pool.run_in_batch(lambda: 1 / 0)
        after = pool.run_in_batch(lambda: "after")
        assert (await before, await after, blocked.done()) == ("before", "after", False)
        with pytest.raises(ZeroDivisionError):
            await broken
        release.set()
        assert await blocked is True

    asyncio.run(main())
