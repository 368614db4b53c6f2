"""The shipped rules, under Prometheus's own promtool, fed with the series that the backend publishes."""

import json
import subprocess
from pathlib import Path

import pytest

import filbert
from filbert.drift.report import DriftCount
from qa.support.loans import loans, records_of, trained_pipeline
from tests.backend.fake_triton import Served
from tests.backend.test_records import in_records

RULES = Path(__file__).parents[2] / "ops" / "alerts.yaml"
USUAL = loans(300, seed=2)[0]
IN_CENTS = USUAL.assign(**{"loan amount": USUAL["loan amount"] * 100})
MODEL = {"model": "loans", "version": "1"}
DRIFTED = [({**MODEL, "column": "loan amount"}, "loan amount in loans has drifted from the model's sample.")]


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def check(tmp_path):
    def check(series, alerts, values=(), minutes=5):
        """`alerts` has the labels and summaries that should be firing, by the rule's name and the time."""
        case = {
            "interval": f"{min(minutes, 5)}m",
            "input_series": [{"series": name, "values": each} for name, each in series.items()],
            "alert_rule_test": [
                {
                    "alertname": name,
                    "eval_time": time,
                    "exp_alerts": [{"exp_labels": own, "exp_annotations": {"summary": text}} for own, text in firing],
                }
                for (name, time), firing in alerts.items()
            ],
            "promql_expr_test": list(values),
        }
        document = {"rule_files": [str(RULES)], "evaluation_interval": f"{minutes}m", "tests": [case]}
        (path := tmp_path / "test.json").write_text(json.dumps(document))
        promtool("test", "rules", path)

    return check


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return filbert.add(trained_pipeline(), tmp_path_factory.mktemp("m"), name="loans", sample=loans(800)[0]).parent


def named(name, **labels):
    return f"{name}{{{', '.join(f'{key}={json.dumps(text, ensure_ascii=False)}' for key, text in labels.items())}}}"


def scraped(folder, phases, **labels):
    """Each phase is some rows, the share of them that comes between two scrapes, and how many scrapes it lasts."""
    series = {}
    for rows, share, n_scrapes in phases:
        served = Served(folder)
        assert served.execute(in_records(*records_of(rows)))[0].error is None
        for (name, *own), value in served.final_metrics().items():
            if name.startswith("filbert_drift"):
                key = named(name, **MODEL | labels, **dict(zip(("column", "bin", "holds"), own, strict=True)))
                values = series.setdefault(key, [0 if name.endswith("_total") else value])
                for _ in range(n_scrapes):
                    values.append(values[-1] + share * value * name.endswith("_total"))
    return {key: " ".join(map(str, values)) for key, values in series.items()}


def test_the_rules_are_sound():
    promtool("check", "rules", RULES)


def test_cents_fire_the_alert_until_they_stop_and_its_psi_is_that_of_the_command(check, folder):
    phases = [(USUAL, 0.2, 24), (IN_CENTS, 0.2, 15), (USUAL, 0.2, 14)]
    series = scraped(folder, phases, instance="a") | scraped(folder, phases, instance="b")
    model = filbert.load(folder, "numpy").model
    (count := DriftCount(model, model.baseline)).add(IN_CENTS)
    columns = count.facts(None)["columns"]
    psi = {
        "expr": "round(model_column:filbert_drift:psi * 1e6)",
        "eval_time": "195m",
        "exp_samples": [
            {"labels": named("", **MODEL, column=each["column"]), "value": round(each["psi"] * 1e6)} for each in columns
        ],
    }
    times = {"30m": [], "120m": [], "150m": DRIFTED, "195m": DRIFTED, "265m": []}
    check(series, {("ColumnHasDrifted", time): firing for time, firing in times.items()}, [psi])


def test_a_quiet_model_is_judged_by_its_day_and_a_few_rows_not_at_all(check, folder):
    series = scraped(folder, [(IN_CENTS, 0.01, 120)]) | scraped(folder, [(USUAL[:3], 0.1, 120)], model="idle")
    check(series, {("ColumnHasDrifted", "5h"): [], ("ColumnHasDrifted", "10h"): DRIFTED}, minutes=30)


def test_each_version_is_held_to_its_own_sample(check, folder, tmp_path):
    retrained = filbert.add(trained_pipeline(), tmp_path, name="loans", sample=IN_CENTS).parent
    series = scraped(folder, [(USUAL, 1, 12)]) | scraped(retrained, [(IN_CENTS, 1, 12)], version="2")
    check(series, {("ColumnHasDrifted", "1h"): []})


def test_unseen_categories_refusals_and_queues(check):
    series, bad = {}, {"model": "bad"}
    for model, factor in ("good", 1), ("bad", 10):
        counts = {"filbert_rows_total": 1000, "nv_inference_request_success": 1000}
        counts |= {"filbert_refused_requests_total": 5 * factor, "nv_inference_queue_duration_us": 1e6 * factor}
        series |= {named(name, model=model): f"0+{step:.0f}x40" for name, step in counts.items()}
        series[named("filbert_unseen_cells_total", model=model, column="job")] = f"0+{10 * factor}x40"
    firing = {
        "UnseenCategories": (bad | {"column": "job"}, "Over 5% of job in bad is categories that training never saw."),
        "RefusedRequests": (bad, "bad refuses more than one request for each hundred that it answers."),
        "RequestsAreQueueing": (bad, "Requests to bad wait over 5 ms for an instance."),
    }
    check(series, {(name, "40m"): [alert] for name, alert in firing.items()}, minutes=1)


def test_gaps_and_scores_are_held_against_last_week(check):
    def steps(before, after, week=2016):
        return f"0+{before}x{week} {before * week + after}+{after}x40"

    series = {}
    for model, factor in ("good", 1), ("bad", 3):
        series[named("filbert_rows_total", model=model)] = steps(100, 100)
        series[named("filbert_missing_cells_total", model=model, column="job")] = steps(10, 10 * factor)
        series[named("filbert_score_count", model=model, output="1")] = steps(100, 100)
        series[named("filbert_score_sum", model=model, output="1")] = steps(10, 10 * factor)
    firing = {
        "MoreMissingCells": ({"column": "job"}, "job in bad is missing far more often than a week ago."),
        "ScoresHaveShifted": ({"output": "1"}, "The mean score of bad differs by over a quarter from a week ago."),
    }
    check(
        series, {(name, "171h"): [(own | {"model": "bad"}, text)] for name, (own, text) in firing.items()}, minutes=30
    )
