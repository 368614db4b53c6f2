"""Every kernel, by the name of its function. Naming them here, and not importing them, keeps Numba out."""

from concurrent.futures import ThreadPoolExecutor

from filbert.engines.cpu.native.objects import object_code
from filbert.engines.cpu.simd import target
from filbert.process.cores import usable_cores

WALK = "walk.kernel.walk_kernel"
ABREAST = "abreast.kernel.abreast_kernel"
LONE_ROW = "lone_row.kernel.lone_row_kernel"
SLICED = "sliced.kernel.sliced_kernel"
LINEAR = "linear.kernel.linear_kernel"
ANSWERS = "answers.kernel.answers_kernel"
DIRECT = "direct.kernel.direct_kernel"
COUNTERS = "counters.kernel.counters_kernel"
HASHES = "counters.city_hash.hashes_kernel"
SELECTING = "sparse.selecting.selecting_kernel"
BY_COLUMN = "sparse.by_column.by_column_kernel"
SPARSE = "sparse.kernel.sparse_kernel"
COLUMNS = "gathering.columns.columns_kernel"
LISTS = "gathering.lists.lists_kernel"
SHAP_FLOAT32 = "shap.kernel.float32_kernel"
SHAP_FLOAT64 = "shap.kernel.float64_kernel"

KERNELS = (
    *(SLICED, SHAP_FLOAT32, SHAP_FLOAT64, WALK, ABREAST, LONE_ROW, LINEAR, ANSWERS, DIRECT, COUNTERS, HASHES),
    *(SELECTING, BY_COLUMN, SPARSE, COLUMNS, LISTS),
)

_MOST_COMPILERS = 8
"""Each takes about 300 MB."""


def precompile(*, every_instruction_set: bool = False) -> None:
    """Fills the kernel cache for this processor, or for every processor of its architecture. It runs no kernel."""
    sets = target.OWN_SETS if every_instruction_set else (target.TARGET,)
    with ThreadPoolExecutor(min(usable_cores(), _MOST_COMPILERS)) as pool:
        for job in [pool.submit(object_code, kernel, isa) for kernel in KERNELS for isa in sets]:
            job.result()
