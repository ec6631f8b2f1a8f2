import pandas as pd
import pytest

from bayesmill.report.pagination import PAGE_SIZE, paginate_table


@pytest.mark.parametrize(
    ("page_text", "expected_page"), [("2", 2), ("99", 3), ("0", 1), ("-1", 1), ("two", 1), ("9" * 5000, 3)]
)
def test_the_page_number_is_clamped_to_the_valid_range(page_text, expected_page):
    table = pd.DataFrame({"parity": ["odd", "even"] * (2 * PAGE_SIZE + 1)})
    page = paginate_table(table, ["parity"], {"parity": "even", "page": page_text})
    assert (page.page_number, page.page_count, page.matching_count) == (expected_page, 3, 2 * PAGE_SIZE + 1)
    assert page.rows.index[0] == 2 * PAGE_SIZE * (expected_page - 1) + 1
