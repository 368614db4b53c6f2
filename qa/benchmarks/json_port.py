"""One record through the JSON port, beside Triton's `generate` route: python -m qa.benchmarks.json_port

Both reach the same pipeline, which gives three reasons and counts its rows for drift. A copy with no baseline shows
what that costs. The exit status is 1 if the JSON port has under a third of `generate`'s rate.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import filbert
from qa.benchmarks.pipeline import N_TREES
from qa.benchmarks.server import N_BODIES, measure, report
from qa.benchmarks.wrk import RecordRequests
from qa.L0_e2e.server import Server
from qa.support.loans import fit_pipeline, loans, records_of

LEAST_SHARE = 1 / 3
ROUTES = ["loans", "score/loans", "without_drift"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, help="where to store the figures, as JSON")
    parser.add_argument("--rounds", type=int, default=7, help="runs per route and load (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=1, help="length of each run (default: %(default)s)")
    args = parser.parse_args()
    table, went_bad = loans(6000)
    # No float holds the usual branches, so the two routes would take them in different forms.
    table["branch"] %= 5
    trained, rows = fit_pipeline(table, went_bad, n_estimators=N_TREES), table.dropna()[:N_BODIES]
    records, expected = records_of(rows.drop(columns="note")), trained.predict_proba(rows)
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model, sample in ("loans", table), ("without_drift", None):
            filbert.add(trained, folder / "models", name=model, kind="cpu", reasons=3, sample=sample)
        requests = RecordRequests(records, folder)
        with Server(folder / "models", "--json-port", 8003) as server:
            for route in ROUTES:
                requests.verify(server, route, expected)
            for connections in 1, 32:
                routes = measure(server, requests, ROUTES, connections, args.rounds, args.seconds)
                results.append({"rows": 1, "connections": connections, "backends": routes})
                report(results[-1])
    if args.output:
        args.output.write_text(json.dumps({"loads": results}, indent=2) + "\n")
    return any(result["backends"]["score/loans"]["throughput_ratio"] < LEAST_SHARE for result in results)


if __name__ == "__main__":
    sys.exit(main())
