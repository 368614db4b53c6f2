"""Print an HTTP request for the first row of an example's data, or check the server's answer to it."""

import argparse
import json
import sys

import numpy as np

from qa.examples import load_example

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name")
parser.add_argument("--check", metavar="ANSWER", type=json.loads)
arguments = parser.parse_args()
example = load_example(arguments.name)
row = example.rows[:1]

if arguments.check is None:
    shortest = [float(str(value)) for value in row[0]]
    tensor = {"name": "input__0", "datatype": "FP32", "shape": row.shape, "data": shortest}
    print(json.dumps({"inputs": [tensor]}, separators=(",", ":")))
else:
    served, expected = arguments.check["outputs"][0]["data"], example.expected(row)["output__0"][0]
    if not np.allclose(served, expected, rtol=1e-5, atol=1e-6):
        sys.exit(f"the server answered {served}, but the training library answers {expected}")
    print(f"Prediction: {np.round(served, 6)}; the training library's own: {np.round(expected, 6)}")
