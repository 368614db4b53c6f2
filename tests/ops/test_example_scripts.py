import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filbert.cli import main
from qa.examples import CPU_REPOSITORY, EXAMPLES, GPU_REPOSITORY, RECORD_EXAMPLES, repositories

ROOT = Path(__file__).resolve().parents[2]
NAMES = [*EXAMPLES, *RECORD_EXAMPLES]


def test_example_models_are_generated_cached_and_retrained(tmp_path, capsys):
    folder = tmp_path / "new folder"

    def generate(**variables):
        environment = os.environ | {"PYTHON": sys.executable, "RETRAIN": "0"} | variables
        script = ROOT / "qa" / "generate_example_models.sh"
        output = subprocess.check_output([script, folder.name], env=environment, cwd=tmp_path, text=True)
        return dict(line.split(": ") for line in output.splitlines())

    if (cache := repositories.DIRECTORY / repositories.CACHE).is_dir():
        shutil.copytree(cache, folder / cache.name)
    repositories.generate(folder, retrain=False)
    capsys.readouterr()
    assert generate() == dict.fromkeys(NAMES, "cached")
    # Only root can give files away.
    owner = (1234, 2345) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    assert generate(RETRAIN="1", OWNER_ID=str(owner[0]), OWNER_GID=str(owner[1])) == dict.fromkeys(NAMES, "trained")
    assert {(path.stat().st_uid, path.stat().st_gid) for path in folder.rglob("*")} == {owner}

    for repository, kind in (GPU_REPOSITORY, "KIND_GPU"), (CPU_REPOSITORY, "KIND_CPU"):
        assert all(kind in (folder / repository / name / "config.pbtxt").read_text() for name in NAMES)
        assert main(["inspect", str(folder / repository)]) == 0
        assert len(capsys.readouterr().out.splitlines()) == len(NAMES)


def test_dask_example_agrees_with_xgboost(tmp_path):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples" / "score_with_dask.py"], cwd=tmp_path, text=True
    )
    rows, difference = re.fullmatch(r"scored (\d+) rows; largest difference from XGBoost: (\S+)\n", output).groups()
    assert int(rows) == 100_000 and float(difference) < 1e-5
