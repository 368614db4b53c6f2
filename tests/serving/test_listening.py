"""Where `filbert serve` listens. No test here opens a port beyond loopback, or asks a name server."""

import socket

import pytest

from filbert import ConfigError
from filbert.cli import main
from filbert.serving import supervisor
from filbert.serving.endpoints import check_ports, find_endpoints, handing_over, with_addresses
from filbert.serving.flags import parse_flags
from qa.L0_e2e.server import HOST, free_ports

SERVICES = ("http", "grpc", "metrics", "sagemaker", "vertex-ai")
KNOWN = ["model-repository", *(f"{service}-address" for service in SERVICES[:3])]
KNOWN += [name for service in SERVICES for name in (f"allow-{service}", f"{service}-port")]
NAMES = {"localhost": ["::1", HOST], "scoring": ["192.0.2.7"], "both": [HOST, "192.0.2.7"]}


@pytest.fixture(autouse=True)
def names(monkeypatch):
    def look_up(name, port, **options):
        numbers = NAMES.get(name, [name])
        return [found for each in numbers for found in real(each, port, flags=socket.AI_NUMERICHOST, **options)]

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.fixture
def serve(tmp_path, monkeypatch, capsys):
    """Runs the command up to where it would start a server of that version. Gives its error, or None."""

    def serve(line, version="2.51.0"):
        help_text = "".join(f"  --{name}\n" for name in KNOWN)
        (program := tmp_path / "tritonserver").write_text(f"#!/bin/sh\necho '{help_text}server_version | {version}'\n")
        program.chmod(0o755)
        status = main(["serve", str(tmp_path), f"--tritonserver={program}", *line.split()])
        return capsys.readouterr().err if status else None

    monkeypatch.setattr(supervisor, "serve", lambda *_: 0)
    return serve


def flags(line):
    return parse_flags(["models", *line.split()], KNOWN)


def places(line, host=HOST):
    return {each.service: (each.address, each.port) for each in find_endpoints(flags(line), host)}


def test_every_endpoint_follows_the_host_unless_it_has_an_address():
    assert places("") == {"http": (HOST, 8000), "grpc": (HOST, 8001), "metrics": (HOST, 8002)}
    line = "--http-address 0.0.0.0 --grpc-port=9 --allow-metrics false --allow-sagemaker=on"
    assert places(line, "::1") == {"http": ("0.0.0.0", 8000), "grpc": ("::1", 9), "sagemaker": ("::1", 8080)}


def test_the_json_port_follows_the_host_and_is_never_handed_to_triton():
    given = flags("--allow-http=0 --allow-grpc=0 --allow-metrics=0")
    (endpoint,) = find_endpoints(given, "::1", 8003)
    assert (endpoint.service, endpoint.address, endpoint.port) == ("json", "::1", 8003)
    with handing_over([endpoint], given) as listeners:
        assert not listeners


def test_vertex_ais_variables(monkeypatch):
    monkeypatch.setenv("AIP_MODE", "PREDICTION")
    monkeypatch.setenv("AIP_HTTP_PORT", "7")
    assert places("") == {"metrics": (HOST, 8002), "vertex-ai": (HOST, 7)}
    assert list(places("--allow-http=1 --allow-vertex-ai=0")) == ["http", "metrics"]


@pytest.mark.parametrize(
    ("host", "written"), [("localhost", [HOST] * 3), ("both", [HOST] * 3), ("[::1]", ["ipv6:::1", "[::1]", "ipv6:::1"])]
)
def test_triton_gets_the_very_address_that_was_checked(host, written):
    given = flags(f"--grpc-address={host}")
    given = with_addresses(given, find_endpoints(given, host), KNOWN)
    assert [address for service in SERVICES for address in given.all(f"{service}-address")] == written


@pytest.mark.parametrize(
    "line",
    [
        *(f"--host={host}" for host in ("0.0.0.0", "::", "[::]", "0", "", "192.0.2.7", "2001:db8::1", "scoring")),
        "--http-address 0.0.0.0",
        "--host=0.0.0.0 --http-address=::1 --allow-grpc=0 --allow-metrics=0 --json-port=8003",
        "--http-addr=ipv6:::",
        "--grpc-a [::]",
        "--grpc-address=::ffff:0.0.0.0",
        "--metrics-ad=scoring",
        "--http-address=127.0.0.1 --http-address=0.0.0.0",
        "--host=0.0.0.0 --allow-http=0 --allow-grpc=0 --allow-metrics=0 --allow-sagemaker=1",
        "--host=0.0.0.0 --allow-http=0 --allow-grpc=0 --metrics-address=::1 --allow-vert=TRUE",
    ],
)
def test_an_old_server_stays_on_loopback_unless_the_risk_is_accepted(serve, line):
    (message,) = serve(line).splitlines()
    for words in "Triton 2.51.0", "gRPC clients", "CVE-2025-23310", "NVIDIA's image", "--accept-server-faults":
        assert words in message
    assert serve(f"{line} --accept-server-faults") is None
    assert serve(line, "2.70.0") is None


@pytest.mark.parametrize(
    "line", ["", "--host=localhost", "--host=::1", "--host=127.8.9.1", "--grpc-address=0.0.0.0 --allow-grpc=false"]
)
def test_an_old_server_may_listen_on_loopback(serve, line):
    assert serve(line) is None


def test_only_the_faults_that_a_release_may_have_are_named(serve):
    assert "gRPC clients" not in serve("--host=0.0.0.0", "2.61.0")
    assert serve("--host=0.0.0.0", "2.62.0") is None
    assert "names no release" in serve("--host=0.0.0.0", "unknown")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--http-port eighty", "--http-port is 'eighty'"),
        ("--grpc-port 70000", "--grpc-port is '70000'"),
        ("--allow-sagemaker=1 --sagemaker-port=0", "--sagemaker-port is 0"),
        ("--json-port 70000", "--json-port is 70000"),
        ("--json-port 8003 --http-port 0", "--http-port is 0"),
        ("--shadow a b log", "pass --json-port too"),
        ("--json-port 8003 --shadow a a log", "its own shadow"),
        ("--json-port 8003 --shadow a b no/such/folder", "No such file"),
        ("--http-address=ipv6:nonsense", "no address or known name"),
    ],
)
def test_bad_ports_and_addresses(serve, line, message):
    assert message in serve(line)


def test_a_port_that_is_taken_or_given_twice():
    def check(line):
        check_ports(find_endpoints(flags(line), HOST), flags(line))

    with socket.create_server((HOST, 0)) as taken:
        port, (free, other) = taken.getsockname()[1], free_ports(2)
        line = f"--http-port {free} --grpc-port {other} --metrics-port {port}"
        with pytest.raises(ConfigError, match=f"port {port}: address already in use; .* --metrics-port"):
            check(line)
        check(f"{line} --allow-metrics=false")
        with pytest.raises(ConfigError, match=f"--http-port and --grpc-port are both {free}"):
            check(f"{line} --grpc-port {free}")


@pytest.mark.parametrize(("host", "is_handed_over"), [(HOST, True), ("0.0.0.0", False)])
def test_only_an_endpoint_that_triton_cannot_be_told_of_gets_a_socket(host, is_handed_over):
    (port,) = free_ports(1)
    given = flags(f"--allow-sagemaker=1 --sagemaker-port={port}")
    endpoints = find_endpoints(given, host)
    with handing_over(endpoints, with_addresses(given, endpoints, KNOWN)) as listeners:
        assert list(listeners) == [port] * is_handed_over
