"""The laws that the rules of every primitive obey. The operands come from `samples`."""

import importlib
import importlib.util
import itertools
import pkgutil

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import functrans
from functrans._src import primitives as ops
from functrans._src.core import ProgramPrimitive, bind_all, evaluate, type_of
from functrans._src.interpreters.compiled import executable
from functrans._src.ir import check_program, is_inexact
from functrans._src.ir.declaration import REGISTRY
from functrans._src.rewrites import batch_program, jvp_program, linearize_program, simplify, transpose_program
from functrans._src.rewrites.batch import expansion
from functrans._src.rewrites.masks import pick, spread
from functrans._src.staging import stage
from functrans.errors import FunctransTypeError
from tests.laws import EVERY_BACKEND, assert_close, directions, inner
from tests.primitives.samples import all_samples
from tests.primitives.strategies import EVERY_DTYPE


def _import_every_primitive():
    """Some are loaded on demand."""
    importlib.import_module("functrans.random")
    if importlib.util.find_spec("scipy") and importlib.util.find_spec("functrans.scipy"):
        package = importlib.import_module(f"{functrans.__name__}.scipy")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


_import_every_primitive()
SAMPLES = all_samples()
STEP = 1e-6


def law(examples, *, but=()):
    """Run a test on samples of every primitive. Those in `but` break this law by design."""

    def decorate(test):
        seeded = settings(max_examples=examples)(given(data=st.data())(test))
        return pytest.mark.parametrize("name", sorted(SAMPLES.keys() - set(but)))(seeded)

    return decorate


def listed(primitive, result):
    return list(result) if primitive.multiple else [result]


def program_of(primitive, operands, params):
    return stage(lambda *args: bind_all(primitive, args, params), [*map(type_of, operands)])


def run(program, args):
    """The results of a Program, which must be valid and give the types that it declares."""
    check_program(program)
    with np.errstate(all="ignore"):
        results = evaluate(program, args)
    assert [type_of(y) for y in results] == program.output_types
    return results


def comparable(sample, results):
    return list(results) if sample.invariant is None else functrans.tree.leaves(sample.invariant(*results))


def variants(primitive, sample):
    """The operands, and the same in each other dtype that the primitive takes."""
    yield sample.operands
    is_elementwise = isinstance(primitive, ops.Elementwise)
    for dtype in map(np.dtype, EVERY_DTYPE if is_elementwise else sample.dtypes):
        operands = [_as(x, dtype, integers=is_elementwise) for x in sample.operands]
        if all(x is y for x, y in zip(operands, sample.operands, strict=True)):
            continue
        try:
            primitive.result_types([*map(type_of, operands)], sample.params)
        except FunctransTypeError:
            continue
        if not (primitive.name == "convert" and dtype.kind == "c"):  # `ops.convert` takes the real part first
            yield operands


def _as(x, dtype, integers):
    if x.dtype.kind == "c":
        return x.astype(np.complex64) if dtype in (np.float32, np.complex64) else x
    if x.dtype.kind == "f":
        return (x if is_inexact(dtype) else np.floor(3 * np.abs(x))).astype(dtype)
    return x.astype(dtype) if integers and x.dtype.kind == "i" and dtype.kind in "iu" else x


def tolerance_for(operands):
    """For results that may be summed in another order."""
    return max([1e-10, *[32 * np.finfo(x.dtype).eps for x in operands if is_inexact(x.dtype)]])


def test_every_primitive_has_samples():
    assert sorted(REGISTRY.keys() ^ SAMPLES.keys()) == []


@law(8)
def test_value_equals_numpy(name, data):
    primitive, sample = REGISTRY[name], data.draw(SAMPLES[name])
    results = listed(primitive, primitive.impl(*sample.operands, **sample.params))
    expected = listed(primitive, (sample.reference or primitive.ufunc)(*sample.operands))
    assert_close(comparable(sample, results), comparable(sample, expected))


@law(5)
def test_implementations_agree_and_have_the_declared_types(name, data):
    primitive, sample = REGISTRY[name], data.draw(SAMPLES[name])
    for operands in variants(primitive, sample):
        before = [x.copy() for x in operands]
        program = program_of(primitive, operands, sample.params)
        results, tolerance = run(program, operands), tolerance_for(operands)
        with np.errstate(all="ignore"):
            if primitive.specialize is not None:
                kernel = primitive.specialize(*map(type_of, operands), **sample.params)
                assert_close(listed(primitive, kernel(*operands)), results, tolerance)
            if primitive.in_place is not None:
                target = np.array(operands[0])
                assert primitive.in_place(target, *operands[1:], **sample.params) is target
                assert_close([target], results, tolerance)
        if program.equations and (simpler := expansion(program.equations[-1])) is not None:
            assert_close(run(simpler, operands), results, tolerance)
        assert_close(run(simplify(program), operands), results, 0)
        assert_close(list(operands), before, 0)

        pairs = [*itertools.combinations(results, 2), *itertools.product(results, operands[primitive.view :])]
        if isinstance(primitive, ProgramPrimitive):  # it may pass on any operand that it does not overwrite
            own = [results[k] for k in primitive.overwrites(sample.params).values()]
            pairs = [pair for pair in pairs if any(x is y for x in pair for y in own)]
        assert not any(np.shares_memory(a, b) for a, b in pairs)


def subsets(flags):
    """Every nonempty choice among the flagged positions; of many, each alone and all together."""
    count = sum(flags)
    choices = itertools.product([True, False], repeat=count)
    if count > 4:
        choices = [[True] * count, *np.eye(count, dtype=bool)]
    return [tuple(map(bool, spread(choice, flags))) for choice in choices if any(choice)]


def differentiable(sample, operands):
    return tuple(is_inexact(x.dtype) and i not in sample.fixed for i, x in enumerate(operands))


def differences(function, operands, active, tangents):
    """Central differences of the inexact results."""
    moves = spread(tangents, active)
    ahead, behind = (
        function([x if v is None else x + h * v for x, v in zip(operands, moves, strict=True)])
        for h in (STEP, -STEP)
    )
    return [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True) if is_inexact(a.dtype)]


def check_jvp(sample, program, operands, active):
    """Forward mode equals differences. Returns the tangents that went in, and the nonzero ones that came out."""
    tangents = directions(pick(operands, active), 100)
    joint, nonzero = jvp_program(program, active)
    everything = run(joint, [*operands, *tangents])
    results, pushed = everything[: len(nonzero)], everything[len(nonzero) :]
    assert [*map(type_of, pushed)] == pick(program.output_types, nonzero)
    assert_close(comparable(sample, results), comparable(sample, run(program, operands)))
    if sample.invariant is None:
        pairs = zip(spread(pushed, nonzero), results, strict=True)
        slopes = [ops.instantiate(dy, y) for dy, y in pairs if is_inexact(y.dtype)]
    else:
        slopes = differences(lambda ys: comparable(sample, ys), results, nonzero, pushed)
    expected = differences(lambda xs: comparable(sample, evaluate(program, xs)), operands, active, tangents)
    for slope, want in zip(slopes, expected, strict=True):
        np.testing.assert_allclose(slope, want, rtol=0, atol=1e-5 * np.max(np.abs(want), initial=0.1))
    return tangents, pushed


def gradient_program(program, active):
    """`(*inputs, *cotangents) -> the cotangents of the active inputs`."""
    forward, residuals, linear, nonzero = linearize_program(program, active)
    linear_inputs = tuple(i >= len(residuals) for i in range(len(linear.inputs)))
    backward, reached = transpose_program(linear, linear_inputs, (True,) * sum(nonzero))
    for part in (forward, linear, backward):
        check_program(part)

    def function(*args):
        inputs, cotangents = args[: len(active)], args[len(active) :]
        known = [*inputs, *evaluate(forward, inputs)]
        pulled = evaluate(backward, [*[known[i] for i in residuals], *cotangents])
        return [*map(ops.instantiate, spread(pulled, reached), pick(inputs, active))]

    return stage(function, program.input_types + pick(program.output_types, nonzero))


@law(7, but=["stop_gradient"])
def test_jvp_equals_differences_and_vjp_is_its_adjoint(name, data):
    primitive, sample = REGISTRY[name], data.draw(SAMPLES[name])
    operands = sample.operands
    program = program_of(primitive, operands, sample.params)
    inexact = differentiable(sample, operands)
    for active in subsets(inexact):
        tangents, pushed = check_jvp(sample, program, operands, active)
        gradient, cotangents = gradient_program(program, active), directions(pushed, 200)
        assert gradient.output_types == pick(program.input_types, active)
        pulled = run(gradient, [*operands, *cotangents])
        (forward, size), (backward, _) = inner(cotangents, pushed), inner(pulled, tangents)
        assert abs(forward - backward) <= 1e-9 * max(size, 0.01)
        if active == inexact and pushed and sample.invariant is None:
            check_jvp(sample, gradient, [*operands, *cotangents], (*active, *[True] * len(cotangents)))


@law(2)
def test_derivatives_keep_narrow_dtypes(name, data):
    primitive, sample = REGISTRY[name], data.draw(SAMPLES[name])
    for operands in variants(primitive, sample):
        if any(active := differentiable(sample, operands)):
            program = program_of(primitive, operands, sample.params)
            joint, nonzero = jvp_program(program, active)
            assert joint.output_types == program.output_types + pick(program.output_types, nonzero)
            assert gradient_program(program, active).output_types == pick(program.input_types, active)


@law(5, but=["guard"])
def test_batch_equals_a_loop(name, data):
    primitive, sample = REGISTRY[name], data.draw(SAMPLES[name])
    first = sample.operands
    others = sample.others or [x * (1 + 1 / 64) if is_inexact(x.dtype) else np.flip(x) for x in first]
    program = program_of(primitive, first, sample.params)
    for batched in subsets([True] * len(first)):
        second = [b if flag else a for a, b, flag in zip(first, others, batched, strict=True)]
        batches = [np.stack([a, b]) if flag else a for a, b, flag in zip(first, others, batched, strict=True)]
        vectorised, flags = batch_program(program, batched, 2)
        results = run(vectorised, batches)
        for i, operands in enumerate([first, second]):
            example = [y[i] if flag else y for y, flag in zip(results, flags, strict=True)]
            assert_close(comparable(sample, example), comparable(sample, run(program, operands)))


@law(2, but=["blank"])  # whose entries a back end may leave unset
def test_each_back_end_equals_the_interpreter(name, data):
    primitive = REGISTRY[name]
    samples = data.draw(st.lists(SAMPLES[name], min_size=2, max_size=2))
    cases = [(sample, operands) for sample in samples for operands in variants(primitive, sample)]
    programs = [program_of(primitive, operands, sample.params) for sample, operands in cases]

    def together(*args):  # compiled once
        remaining = iter(args)
        return [y for p in programs for y in evaluate(p, [next(remaining) for _ in p.inputs])]

    args = [x for _, operands in cases for x in operands]
    whole = stage(together, [*map(type_of, args)])
    for backend in EVERY_BACKEND:
        remaining = iter(executable(whole, backend)([x.copy() for x in args]))
        for (sample, operands), program in zip(cases, programs, strict=True):
            results, expected = [next(remaining) for _ in program.outputs], run(program, operands)
            assert_close(comparable(sample, results), comparable(sample, expected), tolerance_for(operands))
