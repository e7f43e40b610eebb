from tests.worker.conftest import workers

__all__ = ["workers"]
