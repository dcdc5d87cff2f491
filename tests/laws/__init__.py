"""The one harness: a comparison, seeded inputs, and a check of each law. `tests/test_laws.py` tests it."""

from tests.laws.assertions import (
    assert_all_close as assert_all_close,
    assert_close as assert_close,
    assert_right_or_nan as assert_right_or_nan,
    peak_bytes as peak_bytes,
    refuses as refuses,
)
from tests.laws.inputs import (
    DTYPES as DTYPES,
    KINDS as KINDS,
    OTHER_DTYPES as OTHER_DTYPES,
    REAL_DTYPES as REAL_DTYPES,
    arguments as arguments,
    directions as directions,
    normal as normal,
    orthogonal as orthogonal,
    sample as sample,
    seeds as seeds,
    with_singular_values as with_singular_values,
)
from tests.laws.like_numpy import (
    after as after,
    agrees as agrees,
    bumped as bumped,
    cases as cases,
    check_aliasing as check_aliasing,
    check_call as check_call,
    check_integers as check_integers,
    check_refusal as check_refusal,
    check_types as check_types,
    check_values as check_values,
    traced as traced,
)
from tests.laws.transforms import (
    BACKENDS as BACKENDS,
    CUDA as CUDA,
    EVERY_BACKEND as EVERY_BACKEND,
    ON_GPU as ON_GPU,
    assert_compiles as assert_compiles,
    assert_gradient as assert_gradient,
    assert_is_gradient as assert_is_gradient,
    check_derivatives as check_derivatives,
    check_function as check_function,
    check_jit as check_jit,
    check_vmap as check_vmap,
    differences as differences,
    gradients as gradients,
    has_no_guard as has_no_guard,
    hessians as hessians,
    inner as inner,
    plain as plain,
)
