"""Stand-ins for SciPy's distributions, and what our methods of them share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import stats

from functrans._src import primitives as ops
from functrans._src.array.dispatch import call_numpy
from functrans._src.array.handle import Array, TracedArray, wrap
from functrans._src.array.nan_checks import ArrayChecker, call_discarding
from functrans._src.array.promotion import asarray, cast, is_traced, to_value
from functrans._src.core import Value
from functrans._src.core.interpreter import CHECKER
from functrans._src.mirror.objects import StandIn
from functrans._src.mirror.table import ADOPTERS
from functrans._src.scipy.namespace import NOTES, adapt, call
from functrans._src.usercode import user_line
from functrans.errors import FunctransTypeError, UnsupportedAttributeError

Formula: TypeAlias = Callable[..., Array]

# By SciPy's distribution, then by name: our methods, with the signatures of the unfrozen ones.
METHODS: dict[Any, dict[str, Formula]] = {}
# What freezing takes beyond the parameters. None of it bears on our methods.
_SETTINGS = ("seed", "maxpts", "abseps", "releps")


def _within_support(name: str, formula: Formula) -> Formula:
    """A formula is computed outside the support too, so `debug_nans` checks only what it returns."""

    @functools.wraps(formula)
    def method(*args: Any, **kwargs: Any) -> Array:
        result = call_discarding(formula, *args, **kwargs)
        if isinstance(checker := CHECKER.get(), ArrayChecker) and type(result) is TracedArray:
            return checker.check_result(name, result)
        return result

    return method


def register(name: str, methods: dict[str, Formula], limits: str = "") -> None:
    METHODS[getattr(stats, name)] = {
        key: _within_support(f"scipy.stats.{name}.{key}", formula) for key, formula in methods.items()
    }
    NOTES[getattr(stats, name)] = ", ".join(methods) + (limits and f"; {limits}")


def double(x: Array) -> Array:
    """SciPy's distributions compute in float64, whatever they are given."""
    return asarray(cast(x, np.dtype(float), "same_kind"))


def on_arrays(function: Callable[..., Value]) -> Formula:
    """A function of values as one of arrays."""
    return lambda *arrays: asarray(function(*map(to_value, arrays)))


def binding(name: str, required: Sequence[str], defaults: dict[str, float], formula: Formula) -> Formula:
    """A method that takes these arguments by position or name, and gives them to `formula` in order."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(key, kind) for key in required]
        + [inspect.Parameter(key, kind, default=value) for key, value in defaults.items()]
    )

    def method(*args: Any, **kwargs: Any) -> Array:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise FunctransTypeError(f"scipy.stats.{name}{signature}: {error} (at {user_line()}).") from None
        bound.apply_defaults()
        arrays = [double(x) for x in bound.args]
        shape = np.broadcast_shapes(*[x.shape for x in arrays])
        return wrap(ops.broadcast(to_value(formula(*arrays)), shape))

    return method


def nan_unless(valid: Array, result: Array) -> Array:
    """A product, so that the derivative is NaN where the value is."""
    return result if not is_traced(valid) and np.all(valid) else result * np.where(valid, 1.0, np.nan)


def log_of_tail(tail: Formula, other: Formula) -> Formula:
    """The logarithm of one of two probabilities that sum to 1, from the smaller of them."""

    def formula(*args: Array) -> Array:
        probability = tail(*args)
        return np.where(probability < 0.5, np.log(probability), np.log1p(-other(*args)))

    return formula


class _Method(functools.partial[Any]):
    """A function with a distribution and the name of a method filled in. It pickles as that attribute."""

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, self.args


class Distribution(StandIn):
    """One of SciPy's distributions. Calling it freezes its parameters."""

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        return Frozen(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name.startswith("_") or not inspect.ismethod(found):
            return found
        if name == "freeze":
            return self
        return vars(self).setdefault(name, functools.wraps(found)(_Method(_call_method, self, name)))


def _call_method(distribution: Distribution, name: str, /, *args: Any, **kwargs: Any) -> Any:
    theirs = distribution._original
    ours = METHODS.get(theirs, {}).get(name)
    return call(f"{distribution._name}.{name}", getattr(theirs, name), ours, args, kwargs)


class Frozen(StandIn):
    """A distribution with its parameters. If one of them is traced, SciPy has no frozen one behind it."""

    def __init__(self, distribution: Distribution, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._is_traced = is_traced((args, kwargs))
        theirs = distribution._original
        super().__init__(distribution._name, theirs if self._is_traced else call_numpy(theirs, args, kwargs))
        self._distribution, self._args, self._kwargs = distribution, args, kwargs

    def __getattr__(self, name: str) -> Any:
        if self._is_traced and not inspect.ismethod(getattr(self._original, name, None)):
            known = {"args": self._args, "kwds": self._kwargs, "dist": self._distribution}
            if name not in known:
                raise UnsupportedAttributeError(
                    f"{self._name} has no attribute `{name}` when frozen with traced values (at {user_line()})."
                )
            return known[name]
        found = getattr(self._original, name)
        if name.startswith("_") or not inspect.ismethod(found):
            return found
        return functools.wraps(found)(_Method(_call_frozen, self, name))

    def __repr__(self) -> str:
        return f"<{self._name} frozen with traced values>" if self._is_traced else repr(self._original)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The state carries SciPy's frozen distribution, and so its generator.
        return functools.partial(self._distribution, *self._args, **self._kwargs), (), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _call_frozen(frozen: Frozen, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not frozen._is_traced and not is_traced((args, kwargs)):
        return call_numpy(getattr(frozen._original, name), args, kwargs)
    parameters = {key: value for key, value in frozen._kwargs.items() if key not in _SETTINGS}
    # The point may be given by name, and must still come before the parameters.
    points = [*args, *[kwargs.pop(key) for key in ("x", "k", "q") if key in kwargs]]
    names = list(inspect.signature(frozen._distribution._original).parameters)
    given = frozen._args[: names.index("seed")] if "seed" in names else frozen._args
    return _call_method(frozen._distribution, name, *points, *given, **parameters, **kwargs)


def _refrozen(frozen: Any) -> object:
    theirs = getattr(stats, frozen.dist.name, None)
    is_scipys = type(theirs) is type(frozen.dist)
    return (
        Distribution(f"scipy.stats.{frozen.dist.name}", theirs)(*frozen.args, **frozen.kwds)
        if is_scipys
        else frozen
    )


class _Densities:
    """Those of a distribution that SciPy has frozen. Its other methods stay its own, with its own generator."""

    def __init__(self, frozen: object) -> None:
        self._frozen = frozen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._frozen, name) if name.endswith(("df", "mf", "sf", "ppf")) else None


ADOPTERS[stats.distributions.rv_frozen] = lambda frozen: _Densities(_refrozen(frozen))
ADOPTERS[type(stats.multivariate_normal())] = lambda frozen: _Densities(
    Distribution("scipy.stats.multivariate_normal", stats.multivariate_normal)(
        frozen.mean, frozen.cov, frozen.allow_singular
    )
)


def adapt_stats(name: str, item: Any) -> Any:
    is_distribution = hasattr(item, "rvs") and not isinstance(item, type)
    return Distribution(name, item) if is_distribution else adapt(name, item)
