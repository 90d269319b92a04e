"""docs/upstream.md answers every point."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
ROWS = [
    [cell.strip() for cell in line.strip("|").split("|")]
    for line in (ROOT / "docs" / "upstream.md").read_text().splitlines()
    if re.match(r"\| [UW]\d+ \|", line)
]


def named_in(cell):
    return re.findall(r"`(test_\w+)`", cell)


def test_the_page_has_one_row_for_each_point():
    expected = [f"U{n}" for n in range(1, 44)] + [f"W{n}" for n in range(1, 21)]
    assert [row[0] for row in ROWS] == expected


def test_each_behaviour_has_a_test_or_a_stated_difference_and_each_weakness_a_reason_and_a_test():
    for point, upstream, here, tests in ROWS:
        assert upstream, point
        assert here, point
        assert named_in(tests) or (point.startswith("U") and here.startswith("**Differs.**")), point
