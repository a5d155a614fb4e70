"""Retries, timeouts, error handlers, caches and draining behave as in LangGraph."""

import pytest

from oracle.programs.harness import assert_case_alike, cases


@pytest.mark.parametrize(("case", "driver"), cases("cases/policies"))
def test_policies_alike(case, driver):
    assert_case_alike("cases/policies", case, driver)
