import pytest

pytest.register_assert_rewrite("tests.rules.harness")


@pytest.fixture
def check():
    """`check(rule, fn, **options)` makes a case. See harness.py."""
    from tests.rules.harness import Case

    return Case
