import pytest

from shards.errors import Problems, UserError


def lines(problems):
    with pytest.raises(UserError) as raised:
        problems.raise_any()
    return [line.strip() for line in str(raised.value).splitlines()]


def test_problems_come_in_line_order():
    problems = Problems()
    for where in ("t.csv:100", "t.csv:9", "a.csv:11", "t.csv:10"):
        problems.add(where, "has no patient")
    assert [line.partition(": ")[0] for line in lines(problems)[1:]] == ["a.csv:11", "t.csv:9", "t.csv:10", "t.csv:100"]


def test_many_of_one_kind_do_not_hide_another():
    problems = Problems()
    for line in range(2, 302):
        problems.add(f"t.csv:{line}", "unknown label 'Crep'")
        problems.add(f"t.csv:{line + 1000}", f"there is no audio file 'a b{line}.wav'; see the table's folder")
    problems.add("t.csv:400", "unknown label 'wheez'")
    problems.add("t.csv:2000", "has no patient")
    assert lines(problems) == [
        "the input has 602 problems:",
        "t.csv:2: unknown label 'Crep' (and 299 more like it: t.csv:3, t.csv:4, t.csv:5, ...)",
        "t.csv:400: unknown label 'wheez'",
        "t.csv:1002: there is no audio file 'a b2.wav'; see the table's folder "
        "(and 299 more like it: t.csv:1003, t.csv:1004, t.csv:1005, ...)",
        "t.csv:2000: has no patient",
    ]
