import pytest


@pytest.fixture
def check():
    """`check(rule, fn, **options)` makes a case. See harness.py."""
    from tests.rules.harness import Case

    return Case
