"""For type checkers: the names that `functrans` loads on first use."""

from functrans import (
    curvature as curvature,
    data as data,
    math as math,
    nn as nn,
    numpy as numpy,
    optim as optim,
    random as random,
    scipy as scipy,
    testing as testing,
)
from functrans._src.array.row_sparse import RowSparse as RowSparse
from functrans._src.solvers.roots import custom_root as custom_root
from functrans._src.transforms.control.branches import cond as cond, switch as switch
from functrans._src.transforms.control.loops import (
    fori_loop as fori_loop,
    scan as scan,
    while_loop as while_loop,
)
from functrans._src.transforms.custom.forward import custom_jvp as custom_jvp
from functrans._src.transforms.custom.reverse import (
    custom_gradient as custom_gradient,
    custom_vjp as custom_vjp,
)
from functrans._src.transforms.debug.block import debug_nans as debug_nans
from functrans._src.transforms.debug.callbacks import (
    debug_callback as debug_callback,
    debug_print as debug_print,
)
from functrans._src.transforms.derivatives.dense import (
    hessian as hessian,
    jacfwd as jacfwd,
    jacobian as jacobian,
    jacrev as jacrev,
)
from functrans._src.transforms.derivatives.forward import hvp as hvp, jvp as jvp, linearize as linearize
from functrans._src.transforms.derivatives.laplacian import laplacian as laplacian
from functrans._src.transforms.derivatives.reverse import (
    elementwise_grad as elementwise_grad,
    grad as grad,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from functrans._src.transforms.derivatives.sparse import (
    sparse_hessian as sparse_hessian,
    sparse_jacobian as sparse_jacobian,
)
from functrans._src.transforms.jit.jitted import jit as jit
from functrans._src.transforms.recompute import (
    checkpoint as checkpoint,
    recompute_grad as recompute_grad,
    stop_gradient as stop_gradient,
)
from functrans._src.transforms.trace import Program as Program, trace as trace
from functrans._src.transforms.traceable import traceable as traceable
from functrans._src.transforms.vmap import vmap as vmap
from functrans.testing import WrongDerivativeError as WrongDerivativeError, check_grads as check_grads
