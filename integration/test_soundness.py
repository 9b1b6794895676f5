"""The cases that graph optimizers get wrong."""

import functools

import pytest

from tests.shared import shared_module

judge, cases = shared_module("soundness/judge.py"), shared_module("soundness/cases.py").CASES


@pytest.mark.parametrize("options", [{}, {"freeze": True}], ids=["default", "freeze"])
@pytest.mark.parametrize("name", cases)
def test_case(name, options):
    assert judge.judge(cases[name], functools.partial(judge.product, **options)) is None
