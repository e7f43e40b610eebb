"""The conformance suites test what every queue driver and every provider must do."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{module}" for module in ("base", "faults", "features", "providers")))
