"""Triton's command line, as `filbert serve` reads and checks it."""

from functools import cache

import pytest

from filbert import ConfigError
from filbert.serving.flags import link_repositories, parse_flags
from filbert.serving.installation import find_installation

known = cache(lambda: find_installation().flag_names())


def flags(line):
    return parse_flags(line.split(), known())


@pytest.mark.parametrize(
    "line",
    [
        "models --log-verbose 1",
        "--log-verbose 1 models",
        "--log-verbose=1 --model-repository models",
        "--model-store=models --disable-auto-complete-config --log-verbose 1",
        "--log-verbose 1 --disable-auto-complete-config models",
    ],
)
def test_the_repository_is_told_from_the_values_of_flags(line):
    assert (flags(line).all("model-repository"), flags(line).all("log-verbose")) == (["models"], ["1"])


def test_flags_pass_through_in_order_and_beat_the_defaults():
    words = flags("m --load-model b --load-model=a --backend-config=fil,x=1 --exit-on-error true").words()
    assert words[1:5] == ["--load-model=b", "--load-model=a", "--backend-config=fil,x=1", "--exit-on-error=true"]
    assert "--exit-on-error=false" not in words
    assert "--exit-on-error=false" in flags("m").words()


def test_relative_paths_keep_their_meaning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = flags("m --log-file a.log --trace-config triton,file=t.json --trace-config rate=1")
    assert given.get("log-file") == f"{tmp_path}/a.log"
    assert given.all("trace-config") == [f"triton,file={tmp_path}/t.json", "rate=1"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--http-port 1", "needs a model repository"),
        ("m --http-port", "--http-port needs a value"),
        ("m -p 1", "-p is not a flag"),
        ("m --http-max-input-bytes=1", "not a flag of filbert's or of this Triton server's; a later release"),
        ("m --htp-port=1", "did you mean --http-port"),
        ("m --model-=x", "--model- could be any of --model-store, --model-repository"),
    ],
)
def test_bad_flags(line, message):
    with pytest.raises(ConfigError, match=message):
        flags(line)


def test_a_path_that_a_shell_would_split_goes_by_a_link(tmp_path):
    (awkward := tmp_path / "my models").mkdir()
    given = parse_flags([str(tmp_path), str(awkward), "s3://bucket/models"], known())
    plain, linked, remote = link_repositories(given, tmp_path).all("model-repository")
    assert (plain, remote) == (str(tmp_path), "s3://bucket/models")
    assert " " not in linked
    assert awkward.samefile(linked)


@pytest.mark.parametrize(
    ("folder", "config", "served", "message"),
    [
        ("m", 'backend: "fil"', "absent", "absent is not a folder"),
        ("m", 'backend: "fil"', "m", "is one model; serve the repository that holds it"),
        ("my model", 'backend: "fil"', ".", "cannot take the name 'my model'"),
        ("m", 'backend: "fil" default_model_filename: "a (1).json"', ".", r"cannot take the name 'a \(1\).json'"),
    ],
)
def test_a_repository_that_triton_would_hang_on_or_ignore(tmp_path, folder, config, served, message):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "config.pbtxt").write_text(config)
    with pytest.raises(ConfigError, match=message):
        link_repositories(parse_flags([str(tmp_path / served)], known()), tmp_path)


def test_a_hidden_folder_gets_a_warning(tmp_path, caplog):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".DS_Store").touch()
    link_repositories(parse_flags([str(tmp_path)], known()), tmp_path)
    (warning,) = caplog.messages
    assert f"{tmp_path}/.git for a model" in warning


def test_abbreviations_mean_what_they_do_to_triton(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = flags("--model-repo=a --model-st b --http-po 9 --disable-auto c --exit-on true --log-fi=x --grpc-addr ::1")
    assert given.all("model-repository") == ["a", "b", "c"]
    assert (given.get("http-port"), given.get("grpc-address")) == ("9", "::1")
    assert (given.all("exit-on-error"), given.get("log-file")) == (["true"], f"{tmp_path}/x")


def test_shared_memory_may_be_asked_of_a_server_that_always_allows_it():
    old = [name for name in known() if name != "allow-client-shm"]
    assert parse_flags(["m", "--allow-client-shm", "true"], old) == flags("m")
    assert parse_flags(["m", "--allow-client-shm=1"], [*old, "allow-client-shm"]).get("allow-client-shm") == "1"
    with pytest.raises(ConfigError, match="too old for --allow-client-shm=false"):
        parse_flags(["m", "--allow-client-shm=false"], old)


def test_vertex_ais_variables(monkeypatch):
    monkeypatch.setenv("AIP_STORAGE_URI", "gs://bucket/models")
    assert (flags("").all("model-repository"), flags("m").all("model-repository")) == (["gs://bucket/models"], ["m"])
