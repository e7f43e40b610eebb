from tests.jobs.conftest import fresh_samples, task

__all__ = ["fresh_samples", "task"]
