"""Where the names in version 1 pickles now live.

A pickle names the module that defined each function and class. For each such module that is gone,
`sys.modules` gets an empty one that looks its names up on demand. `tests/stored/` has the pickles.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# "old module:old names" -> "module" that has the same names, or "module:name" for one that is renamed.
# An old module must be gone, since its entry would hide it.
_HOMES = {
    "api.branches:cond switch": "functrans",
    "api.custom_forward:custom_jvp": "functrans",
    "api.custom_reverse:custom_gradient custom_vjp": "functrans",
    "api.debug:debug_nans": "functrans",
    "api.dense:hessian jacfwd jacobian jacrev": "functrans",
    "api.forward:hvp jvp linearize": "functrans",
    "api.jit:jit": "functrans",
    "api.loops:fori_loop scan while_loop": "functrans",
    "api.recompute:recompute_grad stop_gradient": "functrans",
    "api.reverse:elementwise_grad grad value_and_grad vjp": "functrans",
    "api.trace:Program trace": "functrans",
    "api.transformed:_rebuild": "functrans._stored_parts:transformed",
    "api.vmap:vmap": "functrans",
    "curvature._common:ConvergenceWarning": "functrans.curvature",
    "curvature._constructors:empirical_fisher gauss_newton hessian": "functrans.curvature",
    "curvature._constructors:_example_losses _gauss_newton_field _gradient _half_mean_square": (
        "functrans._stored_parts:field"
    ),
    "curvature._operator_data:_OnBatches _WithoutData": "functrans._stored_parts:OldSource",
    "curvature._operator_kernel:Kernel": "functrans._stored_parts:batch_job",
    "curvature._operator_kernel:_Visitor": "functrans.curvature._batch_job",
    "curvature._operator_layout:Layout": "functrans.curvature._layout:TreeLayout",
    "curvature._operator_sources:Block": "functrans.curvature._sources:PrincipalBlock",
    "curvature._operator_sources:Combination Matvec": "functrans.curvature._sources",
    "numpy._axes:AxisError": "functrans.errors",
    "numpy._functions.moments:ZeroWeightError": "functrans.errors",
    "primitives.matrices:LinAlgError": "functrans.errors",
    "scipy._namespace:_find": "functrans._src.mirror.modules:stand_in",
    "scipy.stats._distribution:Frozen _call_frozen _call_method": "functrans._src.scipy.stats.distribution",
    "tree._kinds:register": "functrans.tree",
    "tree._ravel:_Unravel": "functrans.tree:Unravel",
    "tree._ravel:ravel": "functrans.tree",
    "tree._structure:Structure flatten leaves map unflatten": "functrans.tree",
}
# Importing a module imports its package first, so the packages that are gone are needed too.
_PACKAGES = ("api", "numpy._functions", "primitives")
_OLD_MODULES = {f"functrans.{old.partition(':')[0]}" for old in (*_HOMES, *_PACKAGES)}


class _OldModule(ModuleType):
    """It lists no names, so a tool that walks `sys.modules` imports nothing through it."""

    def __getattr__(self, name: str) -> object:
        for old, home in _HOMES.items():
            module, _, names = old.partition(":")
            if f"functrans.{module}" == self.__name__ and name in names.split():
                import pkgutil  # not at the top, where every `import functrans` would wait for it

                return pkgutil.resolve_name(home if ":" in home else f"{home}:{name}")
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


for _name in _OLD_MODULES:
    sys.modules[_name] = _OldModule(_name)
    sys.modules[_name].__spec__ = ModuleSpec(_name, None)  # importlib.util.find_spec raises without one
