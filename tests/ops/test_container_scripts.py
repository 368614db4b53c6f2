"""The image scripts, against stand-ins for the engines that only record how they were called."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ENGINES = ("docker", "podman", "buildah")
CHECKS = [path.name for path in ROOT.glob("qa/check_*.sh")]
STAND_IN = """#!/bin/sh
call="$(basename "$0") $*"
echo "$call" >> "$CALLS"
echo "$call" | grep -qE "$FAILING" && exit 1
case $call in
  *" create "* | "buildah from "*) echo the-container ;;
  *" tar "*) tar -c -T /dev/null ;;
  nvidia-smi*) echo "GPU 0: a stand-in" ;;
  git*) echo abc1234 ;;
esac
"""


@pytest.fixture
def run(tmp_path):
    """Runs a script in a copy of the project, where only `engine` answers and calls that match `failing` fail."""
    project, programs, calls = tmp_path / "a project", tmp_path / "bin", tmp_path / "calls"
    shutil.copytree(ROOT / "ci", project / "ci")
    shutil.copytree(ROOT / ".ci", project / ".ci")
    shutil.copy(ROOT / "build.sh", project)
    shutil.copy(ROOT / "pyproject.toml", project)
    tools = [programs / name for name in (*ENGINES, "nvidia-smi", "git", "uv", "python3", "g++", "curl")]
    tools += [programs / name for name in ("javac", "promtool", "apt-get", "sudo")]
    pythons = [project / name / "bin" / "python" for name in (".venv", ".venv-numpy1")]
    scripts = [project / "qa" / name for name in ("run_tests.sh", "generate_example_models.sh", *CHECKS)]
    for path in *tools, *pythons, *scripts:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(STAND_IN)
        path.chmod(0o755)

    def run(script, *arguments, engine="docker", failing="^nvidia-smi", **variables):
        silent = [f"^{name} " for name in ENGINES if name != engine]
        variables |= {"PATH": f"{programs}:{os.defpath}", "CALLS": calls, "FAILING": "|".join([*silent, failing])}
        calls.write_text("")
        done = subprocess.run([project / script, *arguments], env=variables, capture_output=True, text=True, timeout=60)
        done.calls = calls.read_text().splitlines()
        done.builds = [call for call in done.calls if call.split()[1:2] == ["build"]]
        done.logs = sorted(path.name for path in project.glob("qa/logs/*"))
        return done

    return run


@pytest.mark.parametrize("engine", ENGINES)
def test_builds_both_gpu_images_with_the_engine_that_answers(run, engine):
    server, tests = run("build.sh", engine=engine, TRITON_VERSION="25.08").builds
    assert server.startswith(f"{engine} build") and ("--format docker" in server) == (engine != "docker")
    assert "--target server --tag triton_fil --build-arg NUMPY=2 " in server
    assert "BASE_IMAGE=nvcr.io/nvidia/tritonserver:25.08-py3 --build-arg CPU_ONLY=0" in server
    assert "--target test --tag triton_fil_test --build-arg SERVER_IMAGE=triton_fil " in tests


@pytest.mark.parametrize(
    ("flags", "cpu_only", "small"),
    [([], 0, 0), (["--cpu-only"], 1, 0), (["--small"], 1, 1)],
    ids=["gpu", "cpu", "small"],
)
def test_only_the_small_image_is_not_built_on_nvidias(run, flags, cpu_only, small):
    (build,) = run("build.sh", "server", *flags).builds
    base = build.split("BASE_IMAGE=")[1].split()[0]
    assert (f"ARG BASE_IMAGE={base}\n" in (ROOT / "ops/Dockerfile").read_text()) == (not small)
    assert base.startswith("nvcr.io/nvidia/tritonserver:") == (not small)
    assert f"CPU_ONLY={cpu_only} --build-arg SMALL={small}" in build


@pytest.mark.parametrize(("tag", "name"), [("fil", "fil"), ("host:5000/fil", "host:5000/fil"), ("a/fil:v2", "a/fil")])
def test_build_flags(run, tag, name):
    done = run("build.sh", "server", "--cpu-only", "--no-cache", "--tag-commit", SERVER_TAG=tag, BASE_IMAGE="mine")
    (build,) = done.builds
    assert "BASE_IMAGE=mine --build-arg CPU_ONLY=1" in build and "--no-cache" in build
    assert done.calls[-1] == f"docker tag {tag} {name}:abc1234"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["--gpu"], {}, "unknown argument '--gpu'"),
        ([], {"engine": None}, "needs a running Docker engine"),
        ([], {"CONTAINER_ENGINE": "podman"}, "'podman info' fails"),
        ([], {"CONTAINER_ENGINE": "lxc"}, "expected docker, podman, buildah or none"),
    ],
)
def test_build_says_what_is_wrong(run, arguments, options, message):
    done = run("build.sh", *arguments, **options)
    assert (done.returncode, done.builds) == (1, []) and message in done.stderr


@pytest.mark.parametrize("engine", ENGINES)
def test_gitlab_tests_a_prebuilt_server(run, engine):
    done = run("ci/gitlab/build.sh", engine=engine, PREBUILT_SERVER_TAG="released", CPU_ONLY="1")
    (build,) = done.builds
    assert done.returncode == 0 and "--target test" in build and "SERVER_IMAGE=released" in build
    assert any("--env CPU_ONLY=1" in call for call in done.calls) and not any("gpu" in c.split() for c in done.calls)
    assert done.calls[-1] == f"{engine} rm the-container"


@pytest.mark.parametrize(
    ("engine", "failing"), [("docker", " start "), ("buildah", "run_tests"), ("podman", " build ")]
)
def test_gitlab_fails_when_the_build_or_the_tests_do(run, engine, failing):
    done = run("ci/gitlab/build.sh", engine=engine, failing=failing)
    assert done.returncode == 1 and "failed: " in done.stderr


@pytest.mark.parametrize("has_gpu", [False, True])
def test_local_builds_both_modes_and_tests_those_it_can(run, has_gpu):
    done = run("ci/local/build.sh", failing="^nothing" if has_gpu else "^nvidia-smi")
    tags = [build.split("--tag ")[1].split()[0] for build in done.builds]
    assert done.returncode == 0
    assert tags == ["triton_fil_cpu", "triton_fil_test_cpu", "triton_fil", "triton_fil_test"]
    assert ["--gpus all" in call for call in done.calls if " create " in call] == [False, True][: 1 + has_gpu]


def test_local_can_leave_the_gpu_images_out(run):
    done = run("ci/local/build.sh", CPU_ONLY="1")
    assert done.returncode == 0 and ["CPU_ONLY=1" in build for build in done.builds] == [True, True]


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("ci/local/build.sh", {"engine": None}),
        ("ci/local/build.sh", {"engine": "buildah", "failing": " (inspect|pull) "}),
        (".ci/run", {}),
    ],
    ids=["client without engine", "no registry", "CI"],
)
def test_stays_on_the_host(run, script, options):
    done = run(script, **options)
    assert (done.returncode, done.builds) == (0, [])
    assert "run_tests.sh " in done.calls


def test_ci_installs_the_server(run):
    assert "python -m filbert install-server" in run(".ci/run").calls


@pytest.mark.parametrize(
    ("failing", "step"), [("^check_numpy1", "numpy1"), ("^run_tests", "host"), ("^check_installs", "installs")]
)
def test_a_failed_step_fails_the_run_but_not_the_other_steps_and_logs_are_never_overwritten(run, failing, step):
    first = run(".ci/run", failing=failing)
    assert first.returncode == 1 and f"failed: {step} (" in first.stderr
    assert "check_installs.sh " in first.calls and "check_numpy1.sh .venv-numpy1/bin/python" in first.calls
    assert len(run(".ci/run").logs) == 2 * len(first.logs) > 0
