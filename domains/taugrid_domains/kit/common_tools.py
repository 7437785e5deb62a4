"""Tools that several domains share, and the bounded arithmetic evaluator behind `calculate`.

Add a tool to a toolkit with `toolkit.add(common_tools.transfer_to_human_agents, "generic")`. Models read
the tools' docstrings, so editing one changes the generated datasets.
"""

import ast
import operator
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NoReturn

from pydantic import Field

from taugrid_domains.kit.state import Database
from taugrid_domains.kit.toolkit import Refusal

MAX_EXPRESSION_LENGTH = 2000
_MAX_POWER_BITS = 4096
_ALLOWED_CHARACTERS = "0123456789+-*/(). "
_ALLOWED_CHARACTER_SET = frozenset(_ALLOWED_CHARACTERS)
_INVALID_CHARACTERS_MESSAGE = "Invalid characters in expression"


def _compute_power(base: float, exponent: float) -> Any:
    # Python computes integer powers exactly, in unbounded time and memory.
    if isinstance(base, int) and abs(base) > 1 and base.bit_length() * exponent > _MAX_POWER_BITS:
        raise OverflowError
    return base**exponent


_OPERATIONS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: _compute_power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def _evaluate_node(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp():
            return _OPERATIONS[type(node.op)](_evaluate_node(node.operand))
        case ast.BinOp():
            return _OPERATIONS[type(node.op)](_evaluate_node(node.left), _evaluate_node(node.right))
    raise SyntaxError


def _reject_non_text(expression: Iterable[str]) -> NoReturn:
    """Raise the error that the reference implementations raise for a non-string `expression`."""
    if any(element not in _ALLOWED_CHARACTERS for element in expression):
        raise Refusal(_INVALID_CHARACTERS_MESSAGE)
    raise TypeError("eval() arg 1 must be a string, bytes or code object")


def evaluate_expression(expression: str) -> float:
    """Evaluate an untrusted arithmetic `expression` in bounded time, without `eval`.

    Raises:
        Refusal: The expression is invalid, too long or too deeply nested, overflows, or divides by zero.
    """
    if not isinstance(expression, str):
        _reject_non_text(expression)
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise Refusal("Expression is longer than {limit} characters", limit=MAX_EXPRESSION_LENGTH)
    if not _ALLOWED_CHARACTER_SET.issuperset(expression):
        raise Refusal(_INVALID_CHARACTERS_MESSAGE)
    try:
        return float(_evaluate_node(ast.parse(expression.strip(), mode="eval").body))
    except ZeroDivisionError:
        raise Refusal("division by zero") from None
    except OverflowError:
        raise Refusal("Result is too large") from None
    except (RecursionError, MemoryError):
        raise Refusal("Expression is nested too deeply") from None
    except (SyntaxError, TypeError):
        raise Refusal("Invalid expression") from None


def calculate(
    db: Database,
    expression: Annotated[
        str, Field(description="Numbers with + - * / and brackets, like '(12.5 + 3) * 2'.")
    ],
) -> str:
    """Work out an arithmetic expression, to two decimal places."""
    return str(round(evaluate_expression(expression), 2))


def think(db: Database, thought: Annotated[str, Field(description="Your note to yourself.")]) -> str:
    """Write down a thought. Nobody else sees it, and nothing changes."""
    return ""


def transfer_to_human_agents(
    db: Database, summary: Annotated[str, Field(description="What the customer needs, for your colleague.")]
) -> str:
    """Hand the conversation to a human colleague. Use it only where the policy says so."""
    return "Transfer successful"
