"""Entrypoints and tasks behave as in LangGraph."""

import pytest

from oracle.programs.harness import assert_case_alike, cases


@pytest.mark.parametrize(("case", "driver"), cases("cases/functional"))
def test_functional_alike(case, driver):
    assert_case_alike("cases/functional", case, driver)
