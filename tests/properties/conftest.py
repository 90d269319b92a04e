import pytest
from hypothesis import Phase, settings

pytest.register_assert_rewrite("tests.properties.delivery_model", "tests.properties.machine")

# For the mutation check, which needs to know that a test fails but not its simplest way of failing.
settings.register_profile(
    "first-failure",
    settings.get_profile("quick"),
    phases=[Phase.explicit, Phase.generate],
    report_multiple_bugs=False,
)
