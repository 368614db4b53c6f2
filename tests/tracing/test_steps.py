"""The steps of scikit-learn, category_encoders, feature-engine and optbinning, among traced code."""

from importlib import import_module

import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union

from tests.tracing.holding import hold, tame, wild

TARGET = (tame().a + tame().u.isin(["Car", "house"]) * 3 + tame().i / 10 > 5).astype(int)


class Shifted(pre.StandardScaler):
    def transform(self, X):
        return super().transform(X) + 1


class Rebuilt(PCA):
    def transform(self, X):
        return self.inverse_transform(super().transform(X))


class Wrapped(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.labels_ = pre.LabelEncoder().fit(X["u"])
        self.means_ = y.groupby(X["u"]).mean()
        self.imputer_ = SimpleImputer().fit(X[["b"]])
        return self

    def transform(self, X):
        known = X["u"].where(X["u"].isin(self.labels_.classes_), "Car")
        self.last_columns_ = list(X.columns)
        made = {"label": self.labels_.transform(known), "mean": X["u"].map(self.means_)}
        return pd.DataFrame(made | {"b": self.imputer_.transform(X[["b"]]).ravel()})


def held(step, labels, **options):
    sample, rows = tame()[labels], wild()[labels].drop_duplicates()
    hold(step.fit(sample, TARGET), sample, rows, **options)


SCIKIT_LEARN = {
    "scalers": (make_union(pre.StandardScaler(), pre.MinMaxScaler(clip=True), pre.RobustScaler()), ["a", "b", "i"]),
    "narrow scalers": (make_union(pre.StandardScaler(), pre.MaxAbsScaler()), ["f", "j"]),
    "power": (pre.PowerTransformer(), ["a", "b"]),
    "bins": (make_union(pre.KBinsDiscretizer(3, strategy="uniform"), pre.Binarizer(threshold=2.5)), ["a", "i"]),
    "imputers": (make_union(SimpleImputer(add_indicator=True), MissingIndicator(features="all")), ["a", "b"]),
    "text": (make_pipeline(SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder(drop="first")), ["t", "j"]),
    "encoders": (make_union(pre.OneHotEncoder(handle_unknown="ignore"), pre.TargetEncoder()), ["t", "grade", "flag"]),
    "ordinal": (pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["t", "i"]),
    "polynomial": (pre.PolynomialFeatures(3), ["a", "f", "i"]),
    "interactions": (make_pipeline(pre.PolynomialFeatures(interaction_only=True), VarianceThreshold()), ["a", "i"]),
    "PCA": (make_union(PCA(2, whiten=True), TruncatedSVD(1), pre.Normalizer()), ["a", "f", "i"]),
    "back from PCA": (Rebuilt(2, whiten=True), ["a", "i", "j"]),
    "clusters": (KMeans(3, n_init=1, random_state=0), ["a", "i"]),
    "dicts": (make_pipeline(pre.FunctionTransformer(lambda X: X.to_dict("records")), DictVectorizer()), ["t", "b"]),
    "columns": (make_column_transformer((pre.OneHotEncoder(), ["grade"]), remainder="passthrough"), ["grade", "a"]),
    "a subclass": (Shifted(), ["a", "b"]),
    "steps inside a step": (Wrapped(), ["u", "b"]),
}


@pytest.mark.parametrize("name", SCIKIT_LEARN)
def test_scikit_learn(name):
    held(*SCIKIT_LEARN[name])


@pytest.mark.parametrize(
    "name",
    [
        "Ordinal",
        "OneHot",
        "Target",
        "Count",
        "WOE",
        "CatBoost",
        "LeaveOneOut",
        "JamesStein",
        "MEstimate",
        "Binary",
        "Helmert",
        "Quantile",
        "RankHot",
    ],
)
def test_category_encoders(name):
    encoder = getattr(pytest.importorskip("category_encoders"), f"{name}Encoder")
    held(encoder(cols=["t", "j"]), ["t", "j", "a"])


FEATURE_ENGINE = [
    ("imputation.MeanMedianImputer", {}, ["a", "b"]),
    ("imputation.AddMissingIndicator", {}, ["a", "b"]),
    ("outliers.Winsorizer", {"capping_method": "iqr", "tail": "both", "add_indicators": True}, ["a", "i"]),
    ("encoding.OneHotEncoder", {"top_categories": 3}, ["u", "a"]),
    ("encoding.OrdinalEncoder", {"unseen": "encode"}, ["u", "grade"]),
    ("encoding.WoEEncoder", {"fill_value": 0.1}, ["u"]),
    ("encoding.CountFrequencyEncoder", {"missing_values": "ignore"}, ["t"]),
    ("discretisation.EqualFrequencyDiscretiser", {"q": 4}, ["a", "i"]),
    ("discretisation.ArbitraryDiscretiser", {"binning_dict": {"a": [0, 1, 2.5, 1e3]}}, ["a"]),
    ("discretisation.DecisionTreeDiscretiser", {"regression": False, "scoring": "roc_auc", "cv": 2}, ["a"]),
    ("transformation.LogTransformer", {}, ["a"]),
    ("transformation.YeoJohnsonTransformer", {}, ["a"]),
    ("transformation.BoxCoxTransformer", {}, ["a"]),
    ("creation.CyclicalFeatures", {}, ["i"]),
    ("creation.MathFeatures", {"variables": ["a", "i"], "func": ["sum", "mean", "max"]}, ["a", "i"]),
    (
        "creation.RelativeFeatures",
        {"variables": ["a"], "reference": ["i"], "func": ["div"], "fill_value": 0},
        ["a", "i"],
    ),
    ("datetime.DatetimeFeatures", {"features_to_extract": "all"}, ["when"]),
    (
        "datetime.DatetimeSubtraction",
        {"variables": "then", "reference": "when", "drop_original": True},
        ["when", "then"],
    ),
    ("selection.DropFeatures", {"features_to_drop": ["t"]}, ["t", "a"]),
    ("wrappers.SklearnTransformerWrapper", {"transformer": pre.StandardScaler()}, ["a", "b"]),
]


@pytest.mark.parametrize(("path", "options", "labels"), FEATURE_ENGINE, ids=[case[0] for case in FEATURE_ENGINE])
def test_feature_engine(path, options, labels):
    pytest.importorskip("feature_engine")
    module, name = path.split(".")
    held(getattr(import_module(f"feature_engine.{module}"), name)(**options), labels)


def test_feature_engine_on_text():
    pytest.importorskip("feature_engine")
    from feature_engine.encoding import MeanEncoder, RareLabelEncoder
    from feature_engine.imputation import CategoricalImputer

    held(make_pipeline(CategoricalImputer(), RareLabelEncoder(0.1, 2), MeanEncoder()), ["t", "grade"])


@pytest.mark.parametrize("metric", ["woe", "indices"])
def test_optbinning(metric):
    process = pytest.importorskip("optbinning").BinningProcess
    labels = ["a", "b", "i", "t"]
    metrics = {label: {"metric": metric, "metric_missing": "empirical"} for label in labels}
    held(process(labels, special_codes=[3], binning_transform_params=metrics), labels)
