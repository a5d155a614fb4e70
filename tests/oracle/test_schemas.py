"""JSON schemas, and typed results under version="v2", are as in LangGraph."""

import pytest

from oracle.programs.harness import assert_case_alike, cases


@pytest.mark.parametrize(("case", "driver"), cases("cases/schemas"))
def test_schemas_alike(case, driver):
    assert_case_alike("cases/schemas", case, driver)
