"""Triton's command line, as `filbert serve` reads and checks it."""

import socket

import pytest

from filbert import ConfigError
from filbert.serving.flags import check_ports, link_repositories, parse_flags
from qa.L0_e2e.server import HOST, free_ports


def flags(line, host=HOST):
    return parse_flags(line.split(), host)


def test_everything_listens_on_loopback_unless_told_otherwise():
    assert flags("models").endpoints() == {"http": (HOST, 8000), "grpc": (HOST, 8001), "metrics": (HOST, 8002)}
    opened = flags("models --http-address 0.0.0.0 --grpc-port=9 --allow-metrics false")
    assert opened.endpoints() == {"http": ("0.0.0.0", 8000), "grpc": (HOST, 9)}
    assert {address for address, _ in flags("models", "::1").endpoints().values()} == {"::1"}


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
        ("m --http-port eighty", "--http-port is 'eighty'"),
        ("m --grpc-port 70000", "--grpc-port is '70000'"),
    ],
)
def test_bad_flags(line, message):
    with pytest.raises(ConfigError, match=message):
        flags(line).endpoints()


def test_a_port_that_is_taken_or_given_twice():
    with socket.create_server((HOST, 0)) as taken:
        port, (free, other) = taken.getsockname()[1], free_ports(2)
        line = f"m --http-port {free} --grpc-port {other} --metrics-port {port}"
        with pytest.raises(ConfigError, match=f"port {port}: address already in use; .* --metrics-port"):
            check_ports(flags(line))
        check_ports(flags(f"{line} --allow-metrics=false"))
        with pytest.raises(ConfigError, match=f"--http-port and --grpc-port are both {free}"):
            check_ports(flags(f"{line} --grpc-port {free}"))


def test_a_path_that_a_shell_would_split_goes_by_a_link(tmp_path):
    (awkward := tmp_path / "my models").mkdir()
    given = parse_flags([str(tmp_path), str(awkward), "s3://bucket/models"], HOST)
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
        link_repositories(parse_flags([str(tmp_path / served)], HOST), tmp_path)


def test_a_hidden_folder_gets_a_warning(tmp_path, caplog):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".DS_Store").touch()
    link_repositories(parse_flags([str(tmp_path)], HOST), tmp_path)
    (warning,) = caplog.messages
    assert f"{tmp_path}/.git for a model" in warning
