"""A model that is written out as an equation, as in a paper.

The equation is a series of named steps. Python's parser reads each one, and `_Compiler` turns the
allowed syntax into a list of NumPy operations. The text itself is never executed.

NaN stands for "no value", and it propagates: a comparison with it is neither true nor false. The
log of 0 and a division by 0 give NaN too, since an infinity could end as a risk of exactly 0 or 1.
"""

import ast
import keyword
import math
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from medpredict.errors import InputError, Problem, listed, quoted
from medpredict.ml.arrays import Floats, blocks, level_values
from medpredict.ml.estimator import Unit
from medpredict.ml.shapley import permutation_shapley
from medpredict.ml.solvers import logit, sigmoid

SMALLEST_RISK = 1e-12  # A smaller risk gets the log-odds of this one.

_VALUES_AT_ONCE = 2_000_000  # in all slots
_LONGEST_STEP = 10_000  # characters
_MOST_OPERATIONS = 30_000
_TYPESET = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{MULTIPLICATION SIGN}", "--*")

Operation = tuple[int, Callable[..., Floats], tuple[int, ...]]  # slot, function, arguments' slots


class Literal(NamedTuple):
    """A number in the text."""

    slot: int
    step: str
    value: float


@dataclass(frozen=True)
class Program:
    """A compiled equation. Each slot holds a feature, a constant or an operation's result."""

    slots: list[Any]
    operations: list[Operation]
    literals: list[Literal]
    result: int  # the slot of the last step

    @cached_property
    def rows_at_once(self) -> int:
        arrays = sum(slot is None for slot in self.slots)
        return min(_VALUES_AT_ONCE // arrays, 8192)

    def run(self, X: Floats, changed: Mapping[int, Floats] | None = None) -> Floats:
        """Compute the last step. `changed` replaces the constants in some slots."""
        slots = self.slots.copy()
        slots[: X.shape[1]] = np.ascontiguousarray(X.T)
        for slot, values in (changed or {}).items():
            slots[slot] = values
        with np.errstate(all="ignore"):
            for slot, function, arguments in self.operations:
                slots[slot] = function(*[slots[each] for each in arguments])
        result: Floats = slots[self.result]
        return result


@dataclass(frozen=True)
class Equation:
    algorithm: ClassVar[str] = "equation"
    missing_value_rule: ClassVar[str] = "The equation says what a missing value counts as."

    step_names: list[str]
    step_texts: list[str]
    features: list[str]
    levels: list[list[str]]  # for each feature; empty for a number
    fills: Floats  # [d], the value in place of a missing one, or NaN
    reference: Floats  # [d], the patient that explanations start from

    @property
    def explanation_unit(self) -> Unit:
        return "log_odds" if self.step_names[-1] == "log_odds" else "probability"

    def predict(self, X: Floats) -> Floats:
        return self.as_risk(self._last_step(X))

    def log_odds(self, X: Floats) -> Floats:
        last = self._last_step(X)
        return last if self.explanation_unit == "log_odds" else logit(last, SMALLEST_RISK)

    def explain(self, X: Floats) -> tuple[float, Floats]:
        return permutation_shapley(self._last_step, self.reference, X)

    def as_risk(self, last_step: Floats) -> Floats:
        return sigmoid(last_step) if self.explanation_unit == "log_odds" else last_step

    @cached_property
    def program(self) -> Program:
        return _Compiler(self).compile()

    def _last_step(self, X: Floats) -> Floats:
        """The last step's value, or NaN for a row that gets no probability."""
        last = np.empty(len(X))
        for rows in blocks(len(X), self.program.rows_at_once):
            last[rows] = self.program.run(X[rows])
        if self.explanation_unit == "log_odds":
            last[np.isinf(last)] = np.nan
        else:
            last[(last < 0) | (last > 1)] = np.nan
        return last


def name_in_text(feature: str) -> str:
    """How an equation spells a feature. A reserved word, such as `class`, becomes `class_`."""
    return f"{feature}_" if keyword.iskeyword(feature) else unicodedata.normalize("NFKC", feature)


def as_numbers(levels: Sequence[str]) -> Floats | None:
    """A table for `level_values` if every level is a number, and otherwise None."""
    try:
        return np.array([*map(float, levels), math.nan])
    except ValueError:
        return None


class _Compiler:
    """Each method that takes a syntax node returns the slot that will hold the node's value."""

    def __init__(self, equation: Equation) -> None:
        self._equation = equation
        self._features = {name_in_text(name): at for at, name in enumerate(equation.features)}
        self._steps: dict[str, int] = {}  # the slot of each step so far
        self._step = self._text = ""  # the name and text of the current step
        self._used_steps = set[str]()
        self._used_features = set[int]()
        self._slots: list[Any] = [None] * len(equation.features)
        self._temporary = set[int]()  # slots whose values are read only once
        self._free: list[int] = []  # those that have been read, and can be used again
        self._operations: list[Operation] = []
        self._literals: list[Literal] = []

    def compile(self) -> Program:
        equation = self._equation
        *earlier, last = equation.step_names
        if last not in ("risk", "log_odds"):
            raise _step_error(last, "the last step must be called risk or log_odds.")
        for name, text in zip(equation.step_names, equation.step_texts, strict=True):
            self._add_step(name, text, is_last=name == last)
        for name in earlier:
            if name not in self._used_steps:
                raise _step_error(name, "no later step uses it.")
        unused = [name for f, name in enumerate(equation.features) if f not in self._used_features]
        if unused:
            raise _step_error(last, f"no step uses the feature {listed(unused)}.")
        return Program(self._slots, self._operations, self._literals, self._steps[last])

    def _add_step(self, name: str, text: str, is_last: bool) -> None:
        text = text.translate(_TYPESET)
        self._step, self._text = name, text
        if name_in_text(name) != name or not name.isidentifier():
            raise _step_error(name, "a step's name is a letter, then letters, digits and _.")
        if name in self._features and not is_last:
            raise _step_error(name, "a feature has that name. Give the step another.")
        if len(text) > _LONGEST_STEP:
            raise _step_error(name, f"a step can have {_LONGEST_STEP:,} characters. Split it.")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(f"(\n{text}\n)", mode="eval")  # In brackets, it may span lines.
            self._steps[name] = self._value(tree.body)
            self._temporary.discard(self._steps[name])
        except SyntaxError as error:
            where = self._place(error.lineno or 2, (error.offset or 1) - 1)
            raise _step_error(
                name, f"{where}, it cannot be read. Is an operator or a bracket missing?"
            ) from None
        except (RecursionError, MemoryError):
            raise _step_error(name, "it has too many terms or brackets. Split it.") from None

    def _value(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(int() | float() as number) if abs(number) < 1e300:
                self._literals.append(Literal(len(self._slots), self._step, float(number)))
                return self._constant(number)
            case ast.Name(name):
                return self._named(node, name)
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                function = _ARITHMETIC[type(operator)]
                return self._apply(function, self._value(left), self._value(right))
            case ast.BinOp(op=ast.BitXor()):
                raise self._fault(node, "write a power with **, not ^.")
            case ast.UnaryOp(ast.USub(), operand):
                return self._apply(np.negative, self._value(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                test = self._value(operand)
                return self._apply(_choose, test, self._constant(0), self._constant(1))
            case ast.BoolOp(operator, values):
                return reduce(partial(self._join, operator), [*map(self._value, values)])
            case ast.Compare(left, operators, others):  # a < b < c means a < b and b < c.
                tests = map(self._comparison, [left, *others], operators, others)
                return reduce(partial(self._join, ast.And()), [*tests])
            case ast.IfExp(condition, if_true, if_false):
                return self._apply(_choose, *map(self._value, (condition, if_true, if_false)))
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(node, name, arguments)
            case ast.Tuple([_, second, *_]):
                raise self._fault(second, "a comma comes before it. Write decimals with a point.")
        raise self._fault(node, "an equation cannot contain this.")

    def _named(self, node: ast.expr, name: str) -> int:
        if name in self._steps:
            self._used_steps.add(name)
            return self._steps[name]
        if name not in self._features:
            raise self._fault(node, "it is not a feature or an earlier step.")
        levels, slot = self._levels(name), self._feature(name)
        if not levels:
            return slot
        if (table := as_numbers(levels)) is None:
            raise self._fault(node, f"compare a category with a level: {name} == {levels[-1]!r}.")
        return self._apply(partial(level_values, table), slot)

    def _feature(self, name: str) -> int:
        f = self._features[name]  # The first slots hold the features.
        self._used_features.add(f)
        fill = self._equation.fills[f]
        return f if np.isnan(fill) else self._apply(partial(_filled, fill), f)

    def _levels(self, name: str) -> list[str]:
        """The levels of a category. The list is empty for any other name."""
        return self._equation.levels[self._features[name]] if name in self._features else []

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> int:
        if type(operator) not in _COMPARISONS:
            raise self._fault(left, "the comparisons are ==, !=, <, <=, > and >=.")
        function = _COMPARISONS[type(operator)]
        if isinstance(operator, ast.Eq | ast.NotEq):
            match left, right:
                case (ast.Name(name), ast.Constant() as level) | (
                    ast.Constant() as level,
                    ast.Name(name),
                ) if self._levels(name):
                    return self._compare_with_level(function, name, level)
        return self._apply(partial(_compare, function), self._value(left), self._value(right))

    def _compare_with_level(self, function: np.ufunc, name: str, level: ast.Constant) -> int:
        levels = self._levels(name)
        words = [each.casefold() for each in levels]
        value = level.value
        word = f"{value:.15g}" if isinstance(value, float) else str(value).casefold()
        if word not in words:
            raise self._fault(level, f"the levels of {name} are {listed(levels)}.")
        results = function(np.arange(len(words)), words.index(word))
        table = np.append(results, np.nan)
        return self._apply(partial(level_values, table), self._feature(name))

    def _join(self, operator: ast.boolop, left: int, right: int) -> int:
        """`and` and `or` short-circuit: if the left side decides, the right may have no value."""
        no, yes = self._constant(0), self._constant(1)
        truth = self._apply(_choose, right, yes, no)
        outcomes = (truth, no) if isinstance(operator, ast.And) else (yes, truth)
        return self._apply(_choose, left, *outcomes)

    def _call(self, node: ast.expr, name: str, arguments: list[ast.expr]) -> int:
        match arguments:
            case [ast.Name(feature)] if name == "missing" and feature in self._features:
                self._used_features.add(self._features[feature])
                return self._apply(_missing, self._features[feature])
            case [argument] if name in _OF_ONE:
                return self._apply(_OF_ONE[name], self._value(argument))
            case [_, _, *_] if name in _OF_SEVERAL:
                slots = [self._value(each) for each in arguments]
                return reduce(partial(self._apply, _OF_SEVERAL[name]), slots)
        raise self._fault(
            node,
            f"the functions are {listed(_OF_ONE)} of one value (log is the natural one), min and "
            "max of several, and missing of a feature.",
        )

    def _constant(self, value: float) -> int:
        self._slots.append(np.array(float(value)))
        return len(self._slots) - 1

    def _apply(self, function: Callable[..., Floats], *arguments: int) -> int:
        """Add an operation. Its result reuses a free slot if there is one, to save memory."""
        if len(self._operations) >= _MOST_OPERATIONS:
            raise _step_error(self._step, f"an equation can have {_MOST_OPERATIONS:,} operations.")
        self._free += self._temporary.intersection(arguments)
        if not self._free:
            self._free.append(len(self._slots))
            self._slots.append(None)
        slot = self._free.pop()
        self._temporary.add(slot)
        self._operations.append((slot, function, arguments))
        return slot

    def _fault(self, node: ast.expr, reason: str) -> InputError:
        text = ast.get_source_segment(f"(\n{self._text}\n)", node) or ""
        where = self._place(node.lineno, node.col_offset)
        return _step_error(self._step, f"{where}, {quoted(text)}: {reason}")

    def _place(self, line: int, column: int) -> str:
        """Describe a position. The parser's line 1 is the bracket that `_add_step` adds."""
        lines = self._text.count("\n") + 1
        if not 1 < line <= lines + 1:
            return "at its end"
        return f"at character {column + 1}" + (f" of line {line - 1}" if lines > 1 else "")


def _step_error(step: str, reason: str) -> InputError:
    return InputError([Problem(("equation", step), f"equation.{step}: {reason}", "invalid_task")])


def _nan_if_infinite(function: np.ufunc, *values: Floats) -> Floats:
    result: Floats = function(*values)
    return result + 0 * result  # 0 times infinity is NaN


def _compare(function: np.ufunc, left: Floats, right: Floats) -> Floats:
    return np.where(np.isnan(np.minimum(left, right)), np.nan, function(left, right))


def _choose(test: Floats, if_true: Floats, if_false: Floats) -> Floats:
    return np.where(np.isnan(test), np.nan, np.where(test, if_true, if_false))


def _missing(values: Floats) -> Floats:
    return np.isnan(values) * 1.0


def _filled(fill: float, values: Floats) -> Floats:
    return np.where(np.isnan(values), fill, values)


# The operators and functions that an equation may use.
_ARITHMETIC: dict[type, Callable[..., Floats]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: partial(_nan_if_infinite, np.divide),
    ast.Pow: partial(_nan_if_infinite, np.power),
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_OF_ONE: dict[str, Callable[..., Floats]] = {
    "log": partial(_nan_if_infinite, np.log),
    "log10": partial(_nan_if_infinite, np.log10),
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
_OF_SEVERAL = {"min": np.minimum, "max": np.maximum}
