"""Every kernel, by the name of its function. Naming them here, and not importing them, keeps Numba out."""

WALK = "walk.kernel.walk_kernel"
ABREAST = "abreast.kernel.abreast_kernel"
SLICED = "sliced.kernel.sliced_kernel"
LINEAR = "linear.kernel.linear_kernel"
COUNTERS = "counters.kernel.counters_kernel"
HASHES = "counters.city_hash.hashes_kernel"
SPARSE_CELLS = "sparse.cells.cells_kernel"
SELECTING = "sparse.selection.selecting_kernel"
BY_COLUMN = "sparse.by_column.by_column_kernel"
SPARSE = "sparse.kernel.sparse_kernel"
COLUMNS = "gather.columns.columns_kernel"
SHAP_FLOAT32 = "shap.kernel.float32_kernel"
SHAP_FLOAT64 = "shap.kernel.float64_kernel"
SHARES = "population.kernel.shares_kernel"

KERNELS = (
    *(SLICED, SHAP_FLOAT32, SHAP_FLOAT64, SHARES, WALK, ABREAST, LINEAR, COUNTERS, HASHES),
    *(SELECTING, BY_COLUMN, SPARSE, SPARSE_CELLS, COLUMNS),
)
"""The slowest to compile come first."""


def short_name(kernel: str) -> str:
    """That of the function, which no other kernel may share."""
    return kernel.rpartition(".")[2]


def symbol_of(kernel: str, set_name: str) -> str:
    return f"filbert_{set_name}_{short_name(kernel)}"
