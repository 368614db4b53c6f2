"""Records the second release's surface, a repository that it stored, and its answers, in tests/data/second_release.

The record is never rewritten to make a test pass. To add to it, run this from the project's root with the
second release, and not today's code, as filbert:

    second=$(mktemp -d) && git archive 8a9501c src | tar -x -C "$second"
    PYTHONPATH="$second/src" python -m tests.compatibility.make_second_release

Models that are already stored are left as they are.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import calibration, compose, ensemble, impute, model_selection, preprocessing
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

import filbert
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server
from qa.support.loans import NUMBERS, fit_pipeline, loans, records_of
from qa.support.releases import SECOND, as_json
from tests.compatibility import surface
from tests.compatibility.make_first_release import PARAMETER_TEXTS, write

REPOSITORY = SECOND / "repository"
N_ROWS = 12
SMALL = {"n_estimators": 3, "max_depth": 3, "random_state": 0}
LIGHTGBM = SMALL | {"min_data_per_group": 5, "cat_smooth": 1, "verbose": -1}
EVERY_TENSOR = dict.fromkeys(("shap", "margin", "leaf", "per_tree", "label", "base_margin"), True)
TYPES = {"TYPE_FP32": np.float32, "TYPE_FP64": np.float64, "TYPE_BOOL": np.bool_, "TYPE_STRING": np.str_}


def versions(scratch):
    """In turn: a name, what is added under it, rows to ask it about, and the keywords that it is added with."""
    table, went_bad = loans(300)
    numbers, size = table[NUMBERS].fillna(4e4), table["loan amount"] / 1e4 + went_bad
    words = np.where(went_bad, "bad", "good")

    yield "pipeline", fit_pipeline(table, went_bad, 3), table, {"reasons": 2, "ignored_columns": ["user"]}
    logged = make_pipeline(preprocessing.FunctionTransformer(np.log1p), ensemble.GradientBoostingRegressor(**SMALL))
    yield "matrix_pipeline", logged.fit(numbers, size), numbers, {"shap": True}

    # XGBoost's thresholds are training values, so these rows show whether they are still read as doubles.
    typed = (numbers / 7).round(2)
    narrow = make_pipeline(preprocessing.StandardScaler(), XGBRegressor(n_estimators=3)).fit(typed.astype("f4"), size)
    moves = narrow.predict(typed) != narrow.predict(typed.astype("f4"))
    assert moves.any()
    yield "float32_pipeline", narrow, pd.concat([typed[moves], typed]), {"records": True}
    counts = pd.DataFrame({"income": table.index % 90, "term": table.term}).astype("i1")
    steps = preprocessing.FunctionTransformer(np.log1p), preprocessing.StandardScaler(), LGBMRegressor(**LIGHTGBM)
    yield "int8_pipeline", make_pipeline(*steps).fit(counts, size), counts, {"records": True}

    columns = compose.make_column_transformer(
        (impute.SimpleImputer(), NUMBERS), (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["state", "job"])
    )
    member = make_pipeline(columns, ensemble.HistGradientBoostingClassifier(max_iter=3, max_depth=2))
    calibrated = calibration.CalibratedClassifierCV(member, method="isotonic", cv=2).fit(table, words)
    yield "calibrated", calibrated, table, {"label": True}
    members = [("forest", ensemble.RandomForestClassifier(**SMALL)), ("lightgbm", LGBMClassifier(**LIGHTGBM))]
    yield "voting", ensemble.VotingClassifier(members, voting="soft").fit(numbers, went_bad), numbers, {}
    fixed = model_selection.FixedThresholdClassifier(ensemble.RandomForestClassifier(**SMALL), threshold=0.3)
    yield "fixed_threshold", fixed.fit(numbers, words), numbers, {"answer": "class", "label": True}

    raw, quiet = table.drop(columns="note"), {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    catboost = CatBoostClassifier(5, depth=3, cat_features=["state", "job", "term", "branch"], **quiet)
    yield "catboost", catboost.fit(raw, words), raw, {"reasons": 2, "reason_direction": "down"}

    coded = table[[*NUMBERS, "state"]].fillna({"income": -999}).astype({"state": "category"})
    options = {"iteration_limit": 2, "missing_value": -999, "unseen": "error", "records": True}
    yield "options", LGBMClassifier(**LIGHTGBM).fit(coded, went_bad), coded, options
    yield "lightgbm_fp32", LGBMRegressor(**LIGHTGBM).fit(numbers, size), numbers, {}
    terms = table[[*NUMBERS, "term"]].astype({"term": "category"})
    LGBMRegressor(**LIGHTGBM).fit(terms, size + (table.term == 60)).booster_.save_model(scratch / "terms.txt")
    yield "lightgbm_file", scratch / "terms.txt", terms, {"records": True}

    stopped = XGBClassifier(n_estimators=9, max_depth=2, learning_rate=1.0, early_stopping_rounds=2)
    stopped.fit(numbers[:100], went_bad[:100], eval_set=[(numbers[100:], went_bad[100:])], verbose=False)
    assert stopped.best_iteration + 1 < stopped.get_booster().num_boosted_rounds()
    stopped.save_model(scratch / "stopped.json")
    yield "stopped_file", scratch / "stopped.json", numbers, {"answer": "value"}
    yield "tensors", XGBClassifier(**SMALL).fit(numbers, went_bad), numbers, EVERY_TENSOR | {"answer": "class"}

    for rows, force in (numbers, False), (numbers.iloc[:, ::-1], True):
        yield "forced", XGBRegressor(**SMALL).fit(rows, size), rows, {"force": force}


def library_answers(version, rows):
    forest = filbert.load(version, "numpy")
    methods = ["predict", "predict_value", *(["predict_proba"] if forest.classes is not None else [])]
    return {method: as_json(getattr(forest, method)(records_of(rows))) for method in methods}


def requests(config, rows):
    """The tensors of each way in which a client can send the rows."""
    types = {tensor["name"]: TYPES[tensor["data_type"]] for tensor in config["input"]}
    if "records" not in types:
        return [{"input__0": np.ascontiguousarray(rows, types["input__0"])}]
    named = {name.replace(" ", "_"): cells for name, cells in rows.items()} | dict(rows.items())
    # It declared FP64 for a column of text that CatBoost never splits on, so clients had to leave that out.
    texts = {name for name, cells in named.items() if isinstance(cells.iloc[0], str)}
    types = {name: kind for name, kind in types.items() if name in named and (kind is np.str_ or name not in texts)}
    columns = {name: np.array(named[name].tolist(), kind)[:, None] for name, kind in types.items()}
    return [{"records": np.array([[json.dumps(record)] for record in records_of(rows)])}, columns]


def exchange(client, name, tensors):
    sent = {key: cells.astype(object) if cells.dtype.kind == "U" else cells for key, cells in tensors.items()}
    first = next(iter(sent))
    outputs = client.infer(name, sent.pop(first), name=first, **sent)
    return {
        "inputs": {key: as_json(cells) for key, cells in tensors.items()},
        "outputs": {key: as_json(cells) for key, cells in outputs.items()},
    }


def describe():
    from filbert.backend import parameters

    texts = PARAMETER_TEXTS | {"reason_direction": ["up", "down"], "reason_class": ["bad"], "reason_target": ["1"]}
    texts |= {"like_fil": ["true", "false"], "metrics": ["true", "false"]}
    texts |= {"ignored_columns": [], "score_buckets": []}
    return surface.describe(texts) | {"ignored_parameters": parameters.IGNORED}


def record():
    stored, newest = {path.name for path in REPOSITORY.glob("*")}, {}
    with TemporaryDirectory() as scratch:
        for name, source, rows, keywords in versions(Path(scratch)):
            if name not in stored:
                newest[name] = filbert.add(source, REPOSITORY, name=name, **keywords), source, rows.head(N_ROWS)
    with Server(REPOSITORY, "--exit-on-error=true") as server, connect(server) as client:
        for name, (version, source, rows) in newest.items():
            config = server.call(f"/v2/models/{name}/config")[1]
            facts = {
                "version": version.name,
                "records": records_of(rows),
                "library": library_answers(version, rows),
                "served": [exchange(client, name, tensors) for tensors in requests(config, rows)],
            }
            if name == "float32_pipeline":
                facts["trained"] = source.predict(rows.astype("f4")).tolist()
            write(SECOND / "answers" / f"{name}.json", facts)


if __name__ == "__main__":
    assert not Path(filbert.__file__).is_relative_to(Path(__file__).parents[2]), "this is today's filbert"
    write(SECOND / "surface.json", describe())
    record()
