"""Print an HTTP request for one row of an example's data, or check the server's answer to it."""

import argparse
import json
import sys

import numpy as np
import pandas as pd

from qa.examples import RECORD_EXAMPLES, load_estimator, load_example
from qa.examples.raw_columns import APPLICATION

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name")
parser.add_argument("--check", metavar="ANSWER", type=json.loads)
arguments = parser.parse_args()
answer = arguments.check

if arguments.name in RECORD_EXAMPLES:
    request, served = APPLICATION, answer and answer["output__0"]
    expected = load_estimator(arguments.name).predict_proba(pd.DataFrame([APPLICATION]))[0]
else:
    example = load_example(arguments.name)
    row = example.rows[:1]
    shortest = [float(str(value)) for value in row[0]]
    request = {"inputs": [{"name": "input__0", "datatype": "FP32", "shape": row.shape, "data": shortest}]}
    served, expected = answer and answer["outputs"][0]["data"], example.expected(row)["output__0"][0]

if answer is None:
    print(json.dumps(request))
elif not np.allclose(served, expected, rtol=1e-5, atol=1e-6):
    sys.exit(f"the server answered {served}, but the training library answers {expected}")
else:
    print(f"Prediction: {np.round(served, 6)}; the training library's own: {np.round(expected, 6)}")
    if "reason_names" in answer:
        reasons = zip(answer["reason_names"], answer["reason_values"], strict=True)
        print("Reasons:", ", ".join(f"{name} {value:+.2f}" for name, value in reasons if name))
