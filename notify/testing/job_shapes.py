"""Compares and describes jobs, chains and batches, as an assertion names them."""

from typing import Any

from notify.errors import UsageError
from notify.jobs.base import Job
from notify.jobs.flows.builders import Flow, PendingBatch, PendingChain
from notify.storable import fields_of


def classes_in(wanted: Any) -> list[type[Job]]:
    if isinstance(wanted, Flow | list | tuple):
        return [cls for step in (wanted.steps if isinstance(wanted, Flow) else wanted) for cls in classes_in(step)]
    return [type(wanted) if isinstance(wanted, Job) else job_class_of(wanted)]


def job_class_of(given: Any) -> type[Job]:
    cls = getattr(given, "job_class", given)
    if not (isinstance(cls, type) and issubclass(cls, Job)):
        raise UsageError(f"Pass a Job class, an @job function or a job, not a {type(given).__name__}.")
    return cls


def fits(item: Job | Flow, wanted: Any) -> bool:
    if isinstance(wanted, Flow):
        return (
            isinstance(item, type(wanted))
            and (item.allow_failures, item.name) == (wanted.allow_failures, wanted.name)
            and item.callbacks.keys() == wanted.callbacks.keys()
            and all(fits(item.callbacks[name], job) for name, job in wanted.callbacks.items())
            and fits(item, wanted.steps)
        )
    if isinstance(wanted, Job):
        return type(item) is type(wanted) and fields_of(item) == fields_of(wanted)
    if not isinstance(wanted, list | tuple):
        return isinstance(item, job_class_of(wanted))
    if not isinstance(item, Flow) or len(item.steps) != len(wanted):
        return False
    if isinstance(item, PendingChain):
        return all(map(fits, item.steps, wanted))
    return _pair_up([[place for place, step in enumerate(item.steps) if fits(step, one)] for one in wanted])


def _pair_up(choices: list[list[int]]) -> bool:
    """Whether each can have one of its choices to itself. Taking the first may use up one that another needs."""
    takers: dict[int, int] = {}

    def seat(who: int, tried: set[int]) -> bool:
        for place in sorted(choices[who], key=takers.__contains__):
            if place not in tried:
                tried.add(place)
                if place not in takers or seat(takers[place], tried):
                    takers[place] = who
                    return True
        return False

    return all(seat(who, set()) for who in range(len(choices)))


def jobs_in(item: Job | Flow) -> list[Job]:
    return [item] if isinstance(item, Job) else item.jobs()


def flows_in(item: Job | Flow) -> list[Flow]:
    return [] if isinstance(item, Job) else [item, *(flow for step in item.steps for flow in flows_in(step))]


def describe(item: Any) -> str:
    if isinstance(item, Flow):
        return f"{'batch' if isinstance(item, PendingBatch) else 'chain'}({describe(item.steps)})"
    if isinstance(item, list | tuple):
        return f"[{', '.join(map(describe, item))}]"
    return (type(item) if isinstance(item, Job) else job_class_of(item)).__name__
