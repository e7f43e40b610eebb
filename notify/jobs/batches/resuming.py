"""This module updates a failed job's chains and batches when the job leaves the failed list."""

from notify.jobs.batches.state import size_of
from notify.jobs.batches.tree import Path, Tree, count_ended, is_cancelled_by_user, reached_by_failure


def can_resume(path: Path, job_id: str) -> bool:
    """Return whether these groups would count the job again. If not, its retry runs outside them."""
    if not path or is_cancelled_by_user(path):
        return False
    # The batch of a send starts afresh once its idempotency key has lapsed.
    return path[-1].state.failed > 0 and job_id.startswith(path[-1].state.job_prefixes)


def is_being_cancelled(path: Path) -> bool:
    """Return whether delayed jobs are due only to be cancelled. A resumed batch would run them early."""
    return any(group.cancelled_at and group.state.hastened and group.finished_at is None for group in path)


def resume(tree: Tree, path: Path) -> None:
    """Make the failed job pending again, and reopen the groups that have ended."""
    count_ended(path, -1, failed=True)
    for depth in range(len(path), 0, -1):
        group, state = path[depth - 1], path[depth - 1].state
        state.open_steps += 1
        if group.finished_at is None:
            break
        if group.is_batch:
            state.spent = sorted({*state.spent, "finally", *([] if state.failures else ["then"])})
        else:
            count_ended(path[:depth], -sum(map(size_of, tree.later_steps(group, remove=False))), dropped=True)
        parent = path[depth - 2] if depth > 1 and path[depth - 2].id == state.path[-2] else None
        state.detached = state.detached or parent is None or not (parent.is_batch or state.awaits_retry)
        group.finished_at, state.awaits_retry, state.hastened = None, False, False
        if state.detached:
            break
    for group in reached_by_failure(path):
        group.state.failures = max(group.state.failures - 1, 0)
    for group in path:
        group.cancelled_at = None


def abandon(tree: Tree, path: Path) -> None:
    """Make the job's failure final, and delete the steps that were kept for its retry."""
    for group in reached_by_failure(path):
        if group.is_batch and group.state.ending == "done":
            group.state.ending = "failed"
        if group.state.awaits_retry and not group.is_batch:
            tree.later_steps(group, remove=True)
        group.state.awaits_retry = False
