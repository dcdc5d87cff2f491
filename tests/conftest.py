import os
import sys

from tests.checkout import STANDIN

# One BLAS thread per worker: each would otherwise start a thread for every core. This must precede NumPy's import.
for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# Without FUNCTRANS_GPU, `import cupy` finds the stand-in, which runs the kernels on the CPU.
if not os.environ.get("FUNCTRANS_GPU"):
    sys.path.insert(0, str(STANDIN))

from hypothesis import HealthCheck, settings  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=not os.environ.get("FUNCTRANS_SEED"),
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
