"""One of every kind of thing that a user can pickle: how to make it, and what to observe of it afterwards.

This uses the public interface alone, so it runs against any release. The stored pickles refer to the functions
and classes here by name: add to them freely, but do not rename or change them.
"""

import dataclasses
import functools
import pkgutil
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import numpy as np

import functrans as ft
import functrans.numpy as fnp
from functrans import curvature, data, nn, optim, tree


class Sample(NamedTuple):
    make: Callable[[], Any]
    use: Callable[[Any], Any]


SAMPLES: dict[str, Sample] = {}


def add(group, use, **makers):
    SAMPLES.update({f"{group}.{name}": Sample(make, use) for name, make in makers.items()})


def observe(name, thing):
    """The structure and the numbers that using `thing` gives, as JSON can hold them."""
    leaves, structure = tree.flatten(SAMPLES[name].use(thing))
    return {
        "structure": repr(structure),
        "shapes": [list(np.shape(leaf)) for leaf in leaves],
        "numbers": [float(number) for leaf in leaves for number in np.ravel(leaf)],
    }


X = np.sin(np.arange(24.0) ** 2).reshape(8, 3)
V = X[1]
PARAMS = {"w": np.arange(3.0) / 4, "b": np.array([0.5])}
MOVED = {"w": V, "b": np.array([-0.25])}


def loss(params, batch):
    return np.mean(np.cosh(batch @ params["w"] + params["b"]))


def whole_loss(params):
    return loss(params, X)


def model(params, batch):
    return np.tanh(batch @ params["w"] + params["b"])


def misfit(predictions, batch):
    return np.mean(predictions**4)


def cube(x):
    return x**3


def energy(x, y=2.0):
    return np.sum(np.sin(x * y) * x[::-1])


def energy_and_aux(x, y=2.0):
    return energy(x, y), x * y


def power(n, x):
    return x**n


# Public functions and classes, which pickle by name. Those that version 1 has are spelt out.

PUBLIC = {
    "functrans": "FunctransError Program check_grads checkpoint cond custom_gradient custom_jvp custom_vjp "
    "debug_nans elementwise_grad fori_loop grad hessian hvp jacfwd jacobian jacrev jit jvp linearize "
    "recompute_grad scan stop_gradient switch trace value_and_grad vjp vmap while_loop",
    "functrans.tree": "Structure flatten leaves map ravel register unflatten",
    "functrans.curvature": "ConvergenceWarning Density Eigenpairs Estimate Operator Solution StreamEigenpairs "
    "empirical_fisher gauss_newton hessian Operator.eigs",
    "functrans.data": "Batches Stream batches mean_over stream",
    "functrans.nn": "avg_pool batch_norm conv cross_entropy gelu layer_norm log_softmax logsumexp lstm_cell "
    "max_pool one_hot relu sigmoid softmax softplus",
    "functrans.optim": "Optimizer accumulate adam adamw apply_updates chain clip_by_global_norm global_norm "
    "rmsprop sgd",
    "functrans.testing": "WrongDerivativeError",
    "functrans.numpy": "sum zeros array add abs r_ mgrid float32 ndarray vectorize",
    "functrans.numpy.linalg": "norm",
    "functrans.numpy.fft": "rfft",
    "functrans.numpy.emath": "sqrt",
    "functrans.numpy.random": "Generator RandomState default_rng normal",
    "functrans.numpy.polynomial.chebyshev": "Chebyshev chebval",
    "functrans.numpy.lib.stride_tricks": "sliding_window_view",
    "functrans.scipy": "differentiable",
    "functrans.scipy.special": "erf logsumexp",
    "functrans.scipy.linalg": "expm",
    "functrans.scipy.signal": "convolve",
    "functrans.scipy.stats": "norm entropy",
}


def find(path):
    return pkgutil.resolve_name(f"functrans.{path}")


def public(module):
    return [pkgutil.resolve_name(f"{module}:{name}") for name in PUBLIC[module].split()]


def are_public(module, things):
    return [thing is own for thing, own in zip(things, public(module), strict=True)]


for _module in PUBLIC:
    add("names", functools.partial(are_public, _module), **{_module: functools.partial(public, _module)})


# Transformed functions.


@ft.jit
def decorated(x):
    return energy(x)


@ft.jit(static_argnums=1)
@ft.grad
def decorated_twice(x, y=3):
    return energy(x, y)


@dataclasses.dataclass
class Scaled:
    scale: float

    @ft.jit
    def apply(self, x):
        return self.scale * x

    def energy(self, x):
        return energy(x, self.scale)


def after_a_call(f):
    f(V)
    return f


add(
    "transformed",
    lambda f: f(V),
    grad=lambda: ft.grad(energy),
    value_and_grad=lambda: ft.value_and_grad(energy_and_aux, has_aux=True),
    elementwise_grad=lambda: ft.elementwise_grad(cube),
    jacfwd=lambda: ft.jacfwd(cube),
    jacrev=lambda: ft.jacrev(cube, max_bytes=2**20),
    jacobian=lambda: ft.jacobian(cube),
    hessian=lambda: ft.hessian(energy),
    vmap=lambda: ft.vmap(cube),
    jit=lambda: ft.jit(energy),
    jit_after_a_call=lambda: after_a_call(ft.jit(energy, backend="numpy")),
    recompute_grad=lambda: ft.recompute_grad(energy),
    nested=lambda: ft.jit(ft.vmap(ft.grad(ft.grad(ft.checkpoint(cube))))),
    by_keyword=lambda: ft.grad(f=energy),
    by_options=lambda: ft.grad(has_aux=True)(energy_and_aux),
    decorated=lambda: decorated,
    decorated_twice=lambda: decorated_twice,
    of_decorated=lambda: ft.grad(decorated),
    decorated_method=lambda: Scaled(3.0).apply,
    of_method=lambda: ft.grad(Scaled(3.0).energy),
    of_partial=lambda: ft.grad(functools.partial(energy, y=0.5)),
    of_ufunc=lambda: ft.elementwise_grad(np.sin),
    of_mirrored_ufunc=lambda: ft.elementwise_grad(fnp.tanh),
    of_layer=lambda: ft.jacobian(nn.softmax),
    of_mean=lambda: ft.grad(data.mean_over(energy_of_batch, data.batches(X, 3))),
)
add(
    "transformed",
    lambda f: f(V, X[2]),
    argnums_by_position=lambda: ft.grad(energy, (0, 1)),
    argnums_by_keyword=lambda: ft.hessian(energy, argnums=1),
    axes=lambda: ft.vmap(power_of_abs, (None, 0), out_axes=1),
    hvp=lambda: ft.hvp(energy),
    hvp_with_aux=lambda: ft.hvp(energy_and_aux, has_aux=True),
)
add("transformed", lambda f: f(3, V), static=lambda: ft.jit(power, static_argnums=0))
add("transformed", lambda f: f(V)(X[2]), trace=lambda: ft.trace(energy))
add("transformed", lambda wrap: wrap(power)(3, V), jit_options=lambda: ft.jit(static_argnums=0))
add("transformed", lambda wrap: wrap(energy)(V, X[2]), grad_options=lambda: ft.grad(argnums=1))


def energy_of_batch(x, batch):
    return np.mean(np.sin(batch @ x))


def power_of_abs(x, n):
    return np.abs(x) ** n


# Custom derivatives. Each rule is off by a factor, so that a rule that is lost shows.


def cube_jvp(primals, tangents):
    return cube(primals[0]), 30 * primals[0] ** 2 * tangents[0]


def power_jvp(n, primals, tangents):
    return power(n, primals[0]), 10 * n * primals[0] ** (n - 1) * tangents[0]


def cube_forward(x):
    return cube(x), x


def cube_backward(x, cotangent):
    return (30 * x**2 * cotangent,)


def power_forward(n, x):
    return power(n, x), x


def power_backward(n, x, cotangent):
    return (10 * n * x ** (n - 1) * cotangent,)


def cube_and_backward(x):
    return cube(x), lambda cotangent: 30 * x**2 * cotangent


@ft.custom_jvp
def decorated_jvp(x):
    return cube(x)


@ft.custom_vjp
def decorated_vjp(x):
    return cube(x)


@ft.custom_gradient
def decorated_gradient(x):
    return cube_and_backward(x)


decorated_jvp.defjvp(cube_jvp)
decorated_vjp.defvjp(cube_forward, cube_backward)


def with_jvp(f, rule):
    f.defjvp(rule)
    return f


def with_vjp(f, forward, backward):
    f.defvjp(forward, backward)
    return f


add(
    "custom",
    lambda f: (f(2.0), ft.grad(f)(2.0)),
    jvp=lambda: with_jvp(ft.custom_jvp(cube), cube_jvp),
    vjp=lambda: with_vjp(ft.custom_vjp(cube), cube_forward, cube_backward),
    gradient=lambda: ft.custom_gradient(cube_and_backward),
    decorated_jvp=lambda: decorated_jvp,
    decorated_vjp=lambda: decorated_vjp,
    decorated_gradient=lambda: decorated_gradient,
    transformed=lambda: ft.jit(with_jvp(ft.custom_jvp(cube), cube_jvp)),
)
add(
    "custom",
    lambda f: ft.value_and_grad(f, 1)(4, 2.0),
    jvp_nondiff=lambda: with_jvp(ft.custom_jvp(power, nondiff_argnums=(0,)), power_jvp),
    vjp_nondiff=lambda: with_vjp(ft.custom_vjp(power, (0,)), power_forward, power_backward),
)
add("custom", lambda f: ft.grad(with_jvp(f, cube_jvp))(2.0), without_rule=lambda: ft.custom_jvp(cube))
add(
    "custom",
    lambda wrap: ft.grad(with_jvp(wrap(power), power_jvp), 1)(4, 2.0),
    options=lambda: ft.custom_jvp(nondiff_argnums=(0,)),
)


# Trees.


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass
class Layer:
    weight: Any
    name: str = dataclasses.field(metadata={"static": True})


NESTED = [
    Pair(V.astype(np.float32), None),
    OrderedDict(z=1.0, a=(X[:2],)),
    defaultdict(list, k=Layer(np.arange(2), "first")),
]

add(
    "tree",
    lambda s: (tree.unflatten(s, range(s.size)), s == tree.flatten(NESTED)[1], isinstance(s, tree.Structure)),
    structure=lambda: tree.flatten(NESTED)[1],
)
add(
    "tree",
    lambda unravel: (made := unravel(np.arange(12.0) / 2), [leaf.itemsize for leaf in tree.leaves(made)]),
    unravel=lambda: tree.ravel(NESTED)[1],
)


# Data sets and means.


class Loader:
    def __iter__(self):
        return iter([X[:5], X[5:]])


class Immediate(Executor):
    """Unlike a pool, it pickles."""

    def submit(self, f, /, *args, **kwargs):
        future = Future()
        future.set_result(f(*args, **kwargs))
        return future


def after_a_mean(mean):
    mean(PARAMS)
    return mean


add(
    "data",
    lambda b: (list(b), len(b), b.examples, b.size, b.arrays, isinstance(b, data.Batches)),
    batches=lambda: data.batches(X, 3),
    batches_of_tree=lambda: data.batches({"x": X, "y": (np.arange(8),)}, 5),
)
add(
    "mean",
    lambda mean: (ft.value_and_grad(mean)(PARAMS), repr(mean) == "mean_over(loss)"),
    batches=lambda: data.mean_over(loss, data.batches(X, 3)),
    list=lambda: data.mean_over(loss, [X[:5], X[5:]]),
    loader=lambda: data.mean_over(loss, Loader()),
    compiled=lambda: after_a_mean(data.mean_over(ft.jit(loss), data.batches(X, 4))),
    executor=lambda: after_a_mean(data.mean_over(loss, data.batches(X, 3), executor=Immediate())),
)


# Optimisers and their states.


def schedule(step):
    return 0.1 / (1 + step)


def is_weight(params):
    return {"w": True, "b": False}


OPTIMIZERS = {
    "sgd": lambda: optim.sgd(0.1),
    "nesterov": lambda: optim.sgd(schedule, 0.9, True),
    "adam": lambda: optim.adam(0.1, 0.8, 0.9, 1e-2),
    "adamw": lambda: optim.adamw(0.1, 0.8, 0.9, 1e-2, 0.5),
    "adamw_mask": lambda: optim.adamw(schedule, weight_decay=0.5, mask={"w": False, "b": True}),
    "adamw_mask_function": lambda: optim.adamw(0.1, weight_decay=0.5, mask=is_weight),
    "rmsprop": lambda: optim.rmsprop(0.1),
    "rmsprop_options": lambda: optim.rmsprop(0.1, 0.8, 1e-2, eps_in_sqrt=False, centered=True, momentum=0.5),
    "clip": lambda: optim.clip_by_global_norm(0.25),
    "chain": lambda: optim.chain(optim.clip_by_global_norm(0.25), optim.adam(0.1)),
    "accumulate": lambda: optim.accumulate(optim.chain(optim.sgd(0.1, 0.5), optim.rmsprop(0.1)), 2),
}


def train(update, state):
    params = PARAMS
    for _ in range(3):
        updates, state = update(tree.map(np.cos, params), state, params)
        params = optim.apply_updates(params, updates)
    return params, state


def trained_state(name):
    optimizer = OPTIMIZERS[name]()
    return train(optimizer.update, optimizer.init(PARAMS))[1]


def resume(name, state):
    return train(OPTIMIZERS[name]().update, state)


add("optimizer", lambda optimizer: train(optimizer.update, optimizer.init(PARAMS)), **OPTIMIZERS)
for _name in OPTIMIZERS:
    add("state", functools.partial(resume, _name), **{_name: functools.partial(trained_state, _name)})
add(
    "optimizer",
    lambda methods: train(methods[1], methods[0](PARAMS)),
    methods=lambda: (optim.adam(0.1).init, ft.jit(optim.adam(0.1).update, backend="numpy")),
)
add(
    "state",
    lambda parts: resume("accumulate", tree.unflatten(parts[1], parts[0])),
    flattened=lambda: tree.flatten(trained_state("accumulate")),
)


# Operators and their results.


def hessian(**options):
    return curvature.hessian(loss, PARAMS, data.batches(X, 3), **options)


def matvec(v):
    return (X.T @ X).astype(v.dtype) @ v


def after_a_product(operator):
    operator @ PARAMS
    return operator


def on_stream():
    return curvature.hessian(loss, PARAMS, data.stream(data.batches(X, 4)))


def gauss_newton():
    return curvature.gauss_newton(model, misfit, PARAMS, data.batches(X, 4))


add(
    "operator",
    lambda H: (H @ MOVED, H.dense(), H.at(MOVED).dense(), H.shape, isinstance(H, curvature.Operator)),
    hessian=hessian,
    after_a_product=lambda: after_a_product(hessian(progress=False)),
    without_cache=lambda: after_a_product(hessian(cache_bytes=0)),
    without_data=lambda: curvature.hessian(whole_loss, PARAMS),
    list=lambda: curvature.hessian(loss, PARAMS, [X[:5], X[5:]]),
    loader=lambda: after_a_product(curvature.hessian(loss, PARAMS, Loader())),
    executor=lambda: after_a_product(hessian(executor=Immediate())),
    gauss_newton=gauss_newton,
    fisher=lambda: curvature.empirical_fisher(loss, PARAMS, data.batches(X, 4)),
    moved=lambda: hessian().at(MOVED),
    shifted=lambda: hessian().shift(1.5),
    sum=lambda: 2 * hessian().shift(1.0) - gauss_newton() / 4,
)
add(
    "operator",
    lambda H: (H.dense(), H.at(MOVED).dense(), H.diagonal().value),
    block=lambda: hessian().block({"w": np.array([True, False, True]), "b": False}),
    block_of_sum=lambda: (hessian() + gauss_newton()).shift(0.5).block({"w": True, "b": False}),
)
add(
    "operator",
    lambda H: (H @ np.array([1.0, 2.0, 4.0]), H.dtype.itemsize),
    matvec=lambda: curvature.Operator(matvec, 3),
    matvec_float32=lambda: curvature.Operator(matvec, 3, np.float32, progress=False),
    one_array=lambda: curvature.hessian(energy, V) + curvature.Operator(matvec, 3),
)
add("operator", lambda eigs: eigs(2).values, method=lambda: hessian().eigs)


def fields(result):
    found = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    # Version 1 has no such fields.
    found.pop("converged" if isinstance(result, curvature.StreamEigenpairs) else "resumable", None)
    return {name: len(value) if isinstance(value, str) else value for name, value in found.items()}


add(
    "result",
    lambda result: (
        fields(result),
        type(result) is getattr(curvature, type(result).__name__),
        bool(str(result)),
    ),
    eigenpairs=lambda: hessian().eigs(2, 1),
    stream_eigenpairs=lambda: on_stream().eigs(1, max_products=60, burnin=20),
    trace=lambda: hessian().trace(),
    diagonal=lambda: hessian().diagonal(),
    logdet=lambda: hessian().shift(1.0).logdet(),
    solution=lambda: hessian().solve(MOVED),
    solutions=lambda: hessian().solve(MOVED, [0.5, 1.0]),
)
add(
    "result",
    lambda r: (r.grid[::50], r.density[::50], r.nodes, r.weights, r.size, r.products, bool(str(r))),
    density=lambda: hessian().density(2, 4),
)
add("result", lambda start: hessian().eigs(2, start=start).values, start=lambda: hessian().eigs(2))


# The mirrors of NumPy and SciPy. A derivative shows that what opens still takes traced values.


def after_a_draw(generator):
    generator.normal(size=3)
    return generator


add(
    "mirror",
    lambda f: (f(V), ft.jacobian(f)(V)),
    ufunc_method=lambda: fnp.add.accumulate,
    vectorized=lambda: fnp.vectorize(cube),
    series=lambda: fnp.polynomial.Chebyshev([1.0, 2.0, 3.0], domain=[-2, 2]),
    special=lambda: find("scipy.special.erf"),
    distribution_method=lambda: find("scipy.stats.norm").logpdf,
    frozen_method=lambda: find("scipy.stats.norm")(1, scale=2).logpdf,
)
add(
    "mirror",
    lambda generator: generator.random(3),
    generator=lambda: after_a_draw(fnp.random.default_rng(1)),
    random_state=lambda: after_a_draw(fnp.random.RandomState(1)),
)
add(
    "mirror",
    lambda frozen: (frozen.logpdf(V), ft.jacobian(frozen.logpdf)(V), frozen.entropy()),
    frozen=lambda: find("scipy.stats.t")(5, loc=1, scale=2),
    frozen_multivariate=lambda: find("scipy.stats.multivariate_normal")(X[2], X.T @ X),
)
add("mirror", lambda frozen: frozen.logpmf(2), frozen_discrete=lambda: find("scipy.stats.poisson")(3.0))


# Errors, which come back pickled from a pool's workers.


def raised(f, *args):
    try:
        f(*args)
    except ft.FunctransError as error:
        error.args = ("a message",)  # the real one has the path of this file
        return error
    raise AssertionError("nothing was raised")


def traced(f):
    return raised(ft.grad(f), V)


def escaped():
    kept = []
    ft.grad(lambda x: kept.append(x) or x)(1.0)
    return raised(ft.grad(lambda y: y * kept[0]), 1.0)


def first_nan():
    with ft.debug_nans():
        ft.grad(np.log)(-1.0)


def add_error(name, kind, make):
    def use(error):
        return isinstance(error, kind), isinstance(error, ft.FunctransError), "a message" in str(error)

    add("error", use, **{name: make})


add_error("type", TypeError, lambda: raised(ft.grad, 1))
add_error("value", ValueError, lambda: raised(data.batches, X, 0))
add_error("index", IndexError, lambda: traced(lambda x: x[7]))
add_error("axis", np.exceptions.AxisError, lambda: traced(lambda x: np.sum(x, axis=3)))
add_error("linalg", np.linalg.LinAlgError, lambda: traced(np.linalg.det))
add_error("zero_weight", ZeroDivisionError, lambda: traced(lambda x: np.average(x, weights=np.zeros(3))))
add_error("unsupported", NotImplementedError, lambda: traced(lambda x: np.busday_offset(x, 1)))
add_error("attribute", AttributeError, lambda: traced(lambda x: x.ctypes))
add_error("concretization", TypeError, lambda: traced(np.asarray))
add_error("escaped", ValueError, escaped)
add_error("guard", ValueError, lambda: raised(ft.trace(lambda x: x if x[0] > 0 else -x)(V), -V))
add_error("floating_point", FloatingPointError, lambda: raised(first_nan))
add_error("zero_division", ZeroDivisionError, lambda: find("errors.FunctransZeroDivisionError")("a message"))
add_error("import", ImportError, lambda: find("errors.FunctransImportError")("a message"))
add_error(
    "wrong_derivative", AssertionError, lambda: raised(ft.check_grads, decorated_jvp, (np.float64(2.0),))
)
add(
    "error",
    lambda warning: isinstance(warning, curvature.ConvergenceWarning),
    convergence=lambda: curvature.ConvergenceWarning("a message"),
)
