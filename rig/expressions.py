"""Safe evaluation of the arithmetic expressions in users' files: Python syntax, with only the given names."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

import simpleeval

from rig.errors import InputError

MAX_EXPRESSION_LENGTH = 2000

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Not: lambda condition: condition ^ True,
}
_ALLOWED_NODE_TYPES = (
    ast.Expression,
    ast.BinOp,
    ast.UnaryOp,
    ast.BoolOp,
    ast.Compare,
    ast.Call,
    ast.Name,
    ast.Load,
    ast.Constant,
)


@lru_cache(maxsize=4096)
def _parse_expression(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"it has {len(text)} characters, above the limit of {MAX_EXPRESSION_LENGTH}")
    tree = ast.parse(text.strip(), mode="eval")
    for node in ast.walk(tree):
        if not isinstance(node, _ALLOWED_NODE_TYPES) and type(node) not in _OPERATORS:
            raise ValueError("only numbers, names, arithmetic, comparisons and function calls are allowed")
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            node.value = float(node.value)  # A huge float power overflows; an integer one would hang.
    return tree.body


class _Evaluator(simpleeval.SimpleEval):
    """Applies `and`, `or` and chained comparisons to each element, since an array has no truth value."""

    def _eval_boolop(self, node: ast.BoolOp) -> Any:
        return reduce(self.operators[type(node.op)], map(self._eval, node.values))

    def _eval_compare(self, node: ast.Compare) -> Any:
        pairs = pairwise(map(self._eval, (node.left, *node.comparators)))
        comparisons = (self.operators[type(op)](*pair) for op, pair in zip(node.ops, pairs, strict=True))
        return reduce(operator.and_, comparisons)


def evaluate_expression(
    text: str, names: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]], location: str
) -> Any:
    """Evaluate `text` with `names` and `functions`. Every number is a float. `location` prefixes errors."""
    try:
        evaluator = _Evaluator(operators=_OPERATORS, functions=dict(functions), names=names)
        return evaluator.eval(text, previously_parsed=_parse_expression(text))
    except simpleeval.NameNotDefined as error:
        cause = f"there is no name {error.name!r}"
    except simpleeval.FunctionNotDefined as error:
        cause = f"there is no function {error.func_name!r}; there are {', '.join(sorted(functions))}"
    except SyntaxError as error:
        cause = error.msg
    except AttributeError:
        cause = "a function argument has the wrong type"
    except (simpleeval.InvalidExpression, ArithmeticError, RecursionError, TypeError, ValueError) as error:
        cause = str(error)
    raise InputError(f"{location}: cannot evaluate {text[:80]!r}: {cause}.")
