"""The primitives, one file per family, and the small functions that rules are written in.

The modules named here import one another directly, and never this package. All other code says `ops.name`.
"""

from functrans._src.primitives import operators as operators
from functrans._src.primitives.aggregates import (
    argmax as argmax,
    argmin as argmin,
    cumsum as cumsum,
    reduce_all as reduce_all,
    reduce_any as reduce_any,
    reduce_max as reduce_max,
    reduce_min as reduce_min,
    reduce_prod as reduce_prod,
)
from functrans._src.primitives.arithmetic import (
    absolute as absolute,
    add as add,
    copysign as copysign,
    divide as divide,
    imag as imag,
    integer_power as integer_power,
    make_complex as make_complex,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    sign as sign,
    sqrt as sqrt,
    square as square,
    strong_divide as strong_divide,
    subtract as subtract,
)
from functrans._src.primitives.buffers import (
    blank as blank,
    copy as copy,
    donate as donate,
    stop_gradient as stop_gradient,
)
from functrans._src.primitives.contraction import contract as contract, matmul as matmul
from functrans._src.primitives.indexing.gathering import (
    check_index as check_index,
    gather as gather,
    scatter as scatter,
    scatter_add as scatter_add,
)
from functrans._src.primitives.indexing.slicing import (
    Slice as Slice,
    add_slice as add_slice,
    slice_axis as slice_axis,
    take_slice as take_slice,
    update_slice as update_slice,
)
from functrans._src.primitives.joining import concatenate as concatenate, stack as stack
from functrans._src.primitives.logic import (
    bitwise_and as bitwise_and,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    equal as equal,
    floor as floor,
    greater as greater,
    greater_equal as greater_equal,
    invert as invert,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    not_equal as not_equal,
)
from functrans._src.primitives.markers import (
    alarm as alarm,
    branch_on as branch_on,
    callback as callback,
    origin as origin,
)
from functrans._src.primitives.pointwise import (
    BY_UFUNC as BY_UFUNC,
    Elementwise as Elementwise,
    conj as conj,
    convert as convert,
    convert_p as convert_p,
    elementwise as elementwise,
    real as real,
    select as select,
    strong_multiply as strong_multiply,
)
from functrans._src.primitives.rules import batch_all as batch_all, same_type as same_type
from functrans._src.primitives.shape import (
    broadcast as broadcast,
    moveaxis as moveaxis,
    reduce_sum as reduce_sum,
    reshape as reshape,
    sum_to as sum_to,
    transpose as transpose,
)
from functrans._src.primitives.tangents import (
    full as full,
    instantiate as instantiate,
    linear as linear,
    zeros as zeros,
)
from functrans._src.primitives.transcendental import (
    cos as cos,
    exp as exp,
    log as log,
    logistic as logistic,
    power as power,
    sin as sin,
)
