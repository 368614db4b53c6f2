"""Other ways to run a model on the CPU, each through its public Python API. None is a dependency of filbert."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.benchmark.timings import Particular, Predictor
from filbert.forest import Forest
from filbert.readers.notes import Saved
from filbert.readers.sources import capture
from filbert.repository.schema import is_compound

TRAINING_LIBRARY = "training library"
MOST_WRONG = 0.02
"""A peer that answers more rows than this differently is doing another job, and is not timed."""


@dataclass(frozen=True)
class Peer:
    name: str
    predict: Predictor | None
    remark: str = ""


class Peers:
    def __init__(self, source: Any, forest: Forest, threads: int) -> None:
        self._source, self._threads, self._n_features = source, threads, forest.n_features
        self._library = (forest.model.model_type or "").split("_")[0]
        self._method = "predict" if forest.classes is None else "predict_proba"
        self._forest, self._is_compound = forest, is_compound(forest.model)
        self._made: dict[Callable[[], Predictor], Predictor] = {}

    def check(self, sample: Any, shap: bool = False) -> list[Peer]:
        """Every peer, with a predictor if it is installed, takes the model and agrees with the forest on the sample."""
        makers = {TRAINING_LIBRARY: self._training_library_shap if shap else self._training_library}
        if self._is_compound or not isinstance(sample, np.ndarray):
            makers = {TRAINING_LIBRARY: partial(self._whole, shap)}
        elif not shap:
            makers |= {"nvForest": self._nvforest, "oneDAL": self._onedal, "ONNX Runtime": self._onnx_runtime}
            makers |= {"lignum": self._lignum}
        ours = own_predictor(self._forest, shap)(sample).reshape(len(sample), -1)
        return [self._check(name, make, sample, ours) for name, make in makers.items()]

    def _check(self, name: str, make: Callable[[], Predictor], sample: NDArray[Any], ours: NDArray[Any]) -> Peer:
        try:
            predict = self._made[make] = self._made.get(make) or make()
            theirs = np.asarray(predict(sample), np.float64).reshape(len(sample), -1)
        except ModuleNotFoundError as error:
            return Peer(name, None, f"needs {error.name}")
        except Exception as error:  # Each converter has errors of its own for what it does not support.
            return Peer(name, None, f"cannot run this model ({type(error).__name__})")
        # Some give a binary model's two probabilities, and some only the second.
        width = min(ours.shape[1], theirs.shape[1])
        wrong = ~np.isclose(theirs[:, -width:], ours[:, -width:], rtol=1e-4, atol=1e-4, equal_nan=True).all(axis=1)
        remark = f"differs from filbert on {wrong.sum():,} of {len(wrong):,} rows" if wrong.any() else ""
        return Peer(name, predict if wrong.mean() <= MOST_WRONG else None, remark)

    @cached_property
    def _saved(self) -> Saved:
        return capture(self._source)

    @cached_property
    def _trained(self) -> Any:
        if self._library == "xgboost":
            import xgboost

            return xgboost.Booster({"nthread": self._threads}, model_file=bytearray(self._saved.data))
        if self._library == "lightgbm":
            import lightgbm

            return lightgbm.Booster(model_str=self._saved.data.decode())
        if self._library == "catboost":
            import catboost

            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(self._saved.data)
                is_json = self._saved.model_type == "catboost_json"
                return catboost.CatBoost().load_model(file.name, format="json" if is_json else "cbm")
        if not hasattr(self._source, "predict"):
            raise ValueError("a checkpoint does not hold the estimator")
        return self._source

    def _whole(self, shap: bool) -> Predictor:
        """The other predictors take a matrix for a bare forest."""
        if hasattr(self._source, self._method) and not shap:
            return getattr(self._source, self._method)
        return self._training_library_shap() if shap else self._training_library()

    def _training_library(self) -> Predictor:
        if self._library == "xgboost":
            return self._trained.inplace_predict
        if self._library == "lightgbm":
            return partial(self._trained.predict, num_threads=self._threads)
        if self._library == "catboost":
            kind = "RawFormulaVal" if self._method == "predict" else "Probability"
            predict = partial(self._trained.predict, prediction_type=kind, thread_count=self._threads)
            return Particular(predict, _by_column)
        return getattr(self._trained, self._method)

    def _training_library_shap(self) -> Predictor:
        if self._library == "xgboost":
            from xgboost import DMatrix

            return lambda rows: self._trained.predict(DMatrix(rows), pred_contribs=True, validate_features=False)
        if self._library == "lightgbm":
            return partial(self._trained.predict, pred_contrib=True, num_threads=self._threads)
        if self._library == "catboost":
            from catboost import Pool

            explain = partial(self._trained.get_feature_importance, type="ShapValues", thread_count=self._threads)
            return lambda rows: explain(Pool(rows, cat_features=self._trained.get_cat_feature_indices()))
        raise ValueError("scikit-learn has no SHAP values of its own")

    def _nvforest(self) -> Predictor:
        import nvforest
        import treelite

        if self._library == "treelite":
            converted = treelite.Model.deserialize_bytes(self._saved.data)
        else:
            converted = getattr(treelite.frontend, f"from_{self._library}")(self._trained)
        return getattr(nvforest.load_from_treelite_model(converted, device="cpu"), self._method)

    def _onedal(self) -> Predictor:
        import daal4py

        daal4py.daalinit(self._threads)
        return getattr(daal4py.mb.convert_model(self._trained), self._method)

    def _lignum(self) -> Predictor:
        import lignum

        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(self._saved.data)
            predict = partial(lignum.load(file.name).predict, n_jobs=self._threads)
        # It would copy float32 rows to float64.
        return Particular(predict, partial(np.asarray, dtype=np.float64))

    def _onnx_runtime(self) -> Predictor:
        import onnxmltools
        import onnxruntime

        inputs = [("rows", onnxmltools.convert.common.data_types.FloatTensorType([None, self._n_features]))]
        if self._library == "xgboost":
            graph = onnxmltools.convert_xgboost(self._trained, initial_types=inputs)
        elif self._library == "lightgbm":
            graph = onnxmltools.convert_lightgbm(self._trained, initial_types=inputs, zipmap=False)
        else:
            from skl2onnx import convert_sklearn

            plain_output = {"zipmap": False} if self._method == "predict_proba" else None
            graph = convert_sklearn(self._trained, initial_types=inputs, options=plain_output)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = self._threads, 4
        session = onnxruntime.InferenceSession(graph.SerializeToString(), settings)
        last_output = [session.get_outputs()[-1].name]
        return lambda rows: session.run(last_output, {"rows": rows.astype(np.float32, copy=False)})[0]


def _by_column(rows: Any) -> Any:
    """CatBoost reads a matrix in this order without copying it."""
    return np.asfortranarray(rows) if isinstance(rows, np.ndarray) else rows


def own_predictor(forest: Forest, shap: bool) -> Predictor:
    if shap:
        return forest.shap_values
    return forest.predict_proba if isinstance(forest.classes, np.ndarray) else forest.predict_value
