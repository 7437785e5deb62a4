from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taugrid_domains.kit import Refusal
from taugrid_domains.kit.common_tools import MAX_EXPRESSION_LENGTH, calculate, evaluate_expression


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("2 + 3 * 4", "14.0"),
        (" (2 + 3) * 4 ", "20.0"),
        ("10 - 4 - 3", "3.0"),
        ("10 / 3", "3.33"),
        ("7 // 2", "3.0"),
        ("-2 ** 2", "-4.0"),
        ("2 ** -1", "0.5"),
        ("+.1 + .2", "0.3"),
        ("1 ** 9 ** 99", "1.0"),
    ],
)
def test_calculate_follows_operator_precedence_and_rounds_to_two_decimals(expression, expected):
    assert calculate(None, expression) == expected


@pytest.mark.parametrize(
    ("expression", "refusal"),
    [
        ("9**9**9", "too large"),
        ("(-9)**9**9", "too large"),
        ("9.0**999", "too large"),
        ("((9**99)**99)**99", "too large"),
        ("9" * 400, "too large"),
        ("1/0", "division by zero"),
        ("0**-1", "division by zero"),
        ("(" * 900 + "1" + ")" * 900, "Invalid expression"),
        ("-" * 1999 + "1", "nested too deeply"),
        ("1" * (MAX_EXPRESSION_LENGTH + 1), "longer than"),
        ("abs(-1)", "Invalid characters"),
        ("1,000 + 1", "Invalid characters"),
        *((text, "Invalid expression") for text in ["", "1 +", "()", "...", "2(3)", "*1", "(-8)**.5"]),
    ],
    ids=lambda value: value[:20],
)
def test_evaluate_expression_rejects_invalid_or_oversized_input(expression, refusal):
    with pytest.raises(Refusal, match=refusal):
        evaluate_expression(expression)


def combine_expressions(left, symbol, right):
    value = {"+": left[1] + right[1], "-": left[1] - right[1], "*": left[1] * right[1]}[symbol]
    return f"({left[0]} {symbol} {right[0]})", value


expressions_with_values = st.recursive(
    st.integers(-999, 999).map(lambda number: (str(number), number)),
    lambda operands: st.builds(combine_expressions, operands, st.sampled_from("+-*"), operands),
    max_leaves=8,
)


@given(expressions_with_values)
def test_evaluate_expression_matches_python_arithmetic(expression_and_value):
    assert evaluate_expression(expression_and_value[0]) == float(expression_and_value[1])


@given(st.lists(st.sampled_from(["9", "0", ".5", "**", "*", "//", "/", "-", "(", ")", " "])).map("".join))
def test_evaluate_expression_returns_a_float_or_raises_refusal(expression):
    with suppress(Refusal):
        assert isinstance(evaluate_expression(expression), float)
