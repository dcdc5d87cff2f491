"""einsum: each operand loses its diagonals and its own sums, and then they are contracted in pairs."""

import collections
import functools
import operator
import string
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import implements
from functrans._src.array.handle import Array, TracedArray, make_view, wrap
from functrans._src.array.promotion import as_dtype, cast, to_value
from functrans._src.array.views import Reshaped
from functrans._src.core import Value
from functrans._src.ir import ArrayType, Shape
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError, unsupported

# The axes of an array. A letter's label is its place in `_LETTERS`; the axes under an ellipsis come after.
Labels: TypeAlias = tuple[int, ...]
# The same as the user wrote it, which may hold one Ellipsis.
Term: TypeAlias = tuple[Any, ...]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_MOST_FOR_FULL_SEARCH = 5


class _Plan(NamedTuple):
    inputs: tuple[Labels, ...]
    output: Labels
    sizes: dict[int, int]


def _refuse(problem: str) -> NoReturn:
    raise FunctransValueError(f"einsum cannot read its subscripts (at {user_line()}): {problem}.")


@functools.lru_cache(maxsize=1024)
def _parse_text(subscripts: str) -> tuple[tuple[Term, ...], Term | None]:
    def term(text: str) -> Term:
        symbols = text.replace("...", "…")
        if not set(symbols) <= {*_LETTERS, "…"}:
            _refuse(f"{text!r} may hold only letters and '...'")
        return tuple([... if symbol == "…" else _LETTERS.index(symbol) for symbol in symbols])

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    return tuple(map(term, inputs.split(","))), term(output) if arrow else None


def _parse_sublist(sublist: Any) -> Term:
    term = tuple([item if item is ... else operator.index(item) for item in sublist])
    if any(item is not ... and not 0 <= item < len(_LETTERS) for item in term):
        _refuse(f"the labels in {sublist} must be from 0 to {len(_LETTERS) - 1}")
    return term


def _parse(arguments: Sequence[Any]) -> tuple[Sequence[Array], tuple[Term, ...], Term | None]:
    """The operands, their terms, and the output's if it is given."""
    first = arguments[0]
    if isinstance(first, str | bytes):
        return arguments[1:], *_parse_text(first if isinstance(first, str) else first.decode())
    output = _parse_sublist(arguments[-1]) if len(arguments) % 2 else None
    return arguments[:-1:2], tuple(map(_parse_sublist, arguments[1::2])), output


def _spell_out(term: Term, hidden: Labels) -> Labels:
    """`term` with the labels `hidden` in place of its ellipsis."""
    if term.count(...) > 1:
        _refuse("a term has more than one '...'")
    at = term.index(...) if ... in term else len(term)
    return (*term[:at], *hidden, *term[at + 1 :])


def _name(label: int) -> str:
    return repr(_LETTERS[label]) if label < len(_LETTERS) else "'...'"


@functools.lru_cache(maxsize=1024)
def _plan(terms: tuple[Term, ...], output: Term | None, shapes: tuple[Shape, ...]) -> _Plan:
    if len(terms) != len(shapes) or not terms:
        _refuse(f"they have {len(terms)} terms for {len(shapes)} operands")
    spare = [len(shape) - len(term) + term.count(...) for term, shape in zip(terms, shapes, strict=True)]
    hidden = tuple(range(len(_LETTERS), len(_LETTERS) + max(spare)))
    inputs = []
    sizes: dict[int, int] = {}
    for i, (term, shape, count) in enumerate(zip(terms, shapes, spare, strict=True)):
        if count < 0 or (count and ... not in term):
            _refuse(f"operand {i} has shape {shape}, but its term names {len(shape) - count} axes")
        inputs.append(_spell_out(term, hidden[len(hidden) - count :]))
        own: dict[int, int] = {}
        for label, size in zip(inputs[-1], shape, strict=True):
            known = sizes.get(label, 1)
            if own.setdefault(label, size) != size or (size != known and 1 not in (size, known)):
                _refuse(f"{_name(label)} stands for axes of different sizes in the shapes {shapes}")
            sizes[label] = known if size == 1 else size
    if output is None:
        uses = collections.Counter(label for term in terms for label in term if label is not ...)
        output = (..., *sorted(label for label, count in uses.items() if count == 1))
    if hidden and ... not in output:
        _refuse("the output needs a '...' for the axes that the operands have under theirs")
    result = _spell_out(output, hidden)
    if len(set(result)) < len(result) or not set(result) <= set(sizes):
        _refuse("each label of the output must be there once, and in some operand")
    return _Plan(tuple(inputs), result, sizes)


def _without_repeats(x: TracedArray, labels: Labels) -> tuple[Array, Labels]:
    """The diagonal over each repeated label, as a view that can be written to."""
    while len(set(labels)) < len(labels):
        label = max(labels, key=labels.count)
        pair = [axis for axis, own in enumerate(labels) if own == label][:2]
        others = [axis for axis in range(x.ndim) if axis not in pair]
        size = x.shape[pair[0]]
        flat = (*[x.shape[axis] for axis in others], size * size)
        squares: Array = make_view(x.transpose([*others, *pair]), Reshaped(flat), ArrayType(flat, x.dtype))
        x, labels = squares[..., :: size + 1], (*[labels[axis] for axis in others], label)
    return x, labels


def _prepare(x: Value, labels: Labels, sizes: dict[int, int]) -> tuple[Value, Labels]:
    """An operand without repeated labels, or axes that only broadcast."""
    if len(set(labels)) < len(labels):
        diagonal, labels = _without_repeats(TracedArray(x), labels)
        x = to_value(diagonal)
    kept = tuple([label for label, size in zip(labels, x.shape, strict=True) if size == sizes[label]])
    return ops.reshape(x, [sizes[label] for label in kept]), kept


def _sum_except(x: Value, labels: Labels, needed: set[int]) -> tuple[Value, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return (ops.reduce_sum(x, axes), tuple(filter(needed.__contains__, labels))) if axes else (x, labels)


@functools.lru_cache(maxsize=256)
def _search(inputs: tuple[Labels, ...], shapes: tuple[Shape, ...], output: Labels, how: Any) -> list[Any]:
    """NumPy's choice of the operands to contract at each step."""
    dense = {label: i for i, label in enumerate(dict.fromkeys(label for own in inputs for label in own))}
    arguments: list[Any] = []
    for labels, shape in zip(inputs, shapes, strict=True):
        arguments += [np.broadcast_to(0.0, shape), [dense[label] for label in labels]]
    return np.einsum_path(*arguments, [dense[label] for label in output], optimize=how)[0][1:]


def _path(operands: Sequence[tuple[Value, Labels]], output: Labels, optimize: Any) -> Sequence[Sequence[int]]:
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        return optimize[1:]
    if len(operands) < 3:
        return [range(len(operands))]
    if optimize is None or isinstance(optimize, bool):
        optimize = "optimal" if len(operands) <= _MOST_FOR_FULL_SEARCH else "greedy"
    # Under a memory limit NumPy leaves several operands to one step, and their order to chance.
    how = (optimize, 2**62) if isinstance(optimize, str) else tuple(optimize)
    return _search(tuple([own for _, own in operands]), tuple([x.shape for x, _ in operands]), output, how)


def _contract_all(operands: list[tuple[Value, Labels]], output: Labels, optimize: Any) -> Value:
    def needed_by(others: Sequence[tuple[Value, Labels]]) -> set[int]:
        return set(output).union(*[labels for _, labels in others])

    operands = [
        _sum_except(*operand, needed_by(operands[:i] + operands[i + 1 :]))
        for i, operand in enumerate(operands)
    ]
    for step in _path(operands, output, optimize):
        if not step or len(set(step)) < len(step) or not set(step) <= set(range(len(operands))):
            raise FunctransValueError(f"The path {optimize} does not fit the operands (at {user_line()}).")
        (x, left), *group = [operands[i] for i in step]
        operands = [operand for i, operand in enumerate(operands) if i not in step]
        while group:
            y, right = group.pop(0)
            result = output
            if operands or group:
                result = tuple(filter(needed_by(operands + group).__contains__, dict.fromkeys(left + right)))
            x, left = ops.contract(x, y, left, right, result), result
        operands.append((x, left))
    if len(operands) > 1:
        raise FunctransValueError(f"The path {optimize} leaves operands unused (at {user_line()}).")
    x, labels = operands[0]
    return ops.transpose(x, [labels.index(label) for label in output])


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Array = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> Array:
    arrays, terms, written_output = _parse(operands)
    first = arrays[0] if arrays else None
    is_one_handle = len(arrays) == 1 and type(first) is TracedArray
    values = arrays if is_one_handle else [to_value(a) for a in arrays]
    inputs, output, sizes = _plan(terms, written_output, tuple([x.shape for x in values]))
    if is_one_handle and out is None and output and len(output) == len(sizes):
        # With nothing to sum, NumPy gives a view, whatever `dtype` is.
        view, labels = _without_repeats(arrays[0], inputs[0])
        return view.transpose([labels.index(label) for label in output])
    if dtype is None:
        dtype = np.result_type(*[x.dtype for x in (*values, out) if x is not None])
    dtype = as_dtype(dtype)
    prepared = [
        _prepare(cast(to_value(x), dtype, casting), labels, sizes)
        for x, labels in zip(values, inputs, strict=True)
    ]
    result = _contract_all(prepared, output, optimize)
    return wrap(result if out is None else cast(result, out.dtype, casting))


@implements(np.einsum_path)
def einsum_path(*operands: Any, optimize: Any = "greedy", einsum_call: bool = False) -> Any:
    blanks = [np.broadcast_to(0.0, x.shape) if type(x) is TracedArray else x for x in operands]
    if einsum_call:
        raise unsupported("np.einsum_path with `einsum_call=`", "Leave that keyword out.")
    return np.einsum_path(*blanks, optimize=optimize)
