"""The committer groups outcomes."""

import asyncio
from types import SimpleNamespace

import pytest

from notify.worker import committer


@pytest.mark.parametrize(("seconds", "commits"), [(0, ["a", "bc"]), (100, ["a", "b", "c"])])
def test_a_quick_outcome_that_missed_a_commit_waits_for_the_slots_that_it_freed(monkeypatch, seconds, commits):
    monkeypatch.setattr(committer, "_LONGEST_LINGER", 60)
    written, is_over = [], asyncio.Event()

    def end(id):
        job = SimpleNamespace(id=id, token="claim")
        writer.write(SimpleNamespace(seconds=seconds, attempt=SimpleNamespace(job=job)))

    async def settle(_function, outcomes):
        if not written:
            end("b")
        return {outcome.attempt.job.id: "claim" for outcome in outcomes}, []

    def on_written(outcomes, _lost, _followers):
        written.append("".join(outcome.attempt.job.id for outcome in outcomes))
        if written == ["a"]:
            asyncio.get_running_loop().call_soon(end, "c")
        elif "c" in written[-1]:
            is_over.set()

    async def main():
        end("a")
        await asyncio.wait_for(is_over.wait(), 30)

    runner = SimpleNamespace(app=SimpleNamespace(threads=SimpleNamespace(run=settle)), settle=None)
    writer = committer.Committer(runner, on_written)
    asyncio.run(main())
    assert written == commits
