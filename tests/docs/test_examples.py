"""Runs the manual's examples: each page from top to bottom, in a folder of its own."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from filbert.cli import parse_arguments
from qa.examples import CPU_REPOSITORY
from qa.examples.repositories import CACHE, DIRECTORY, generate
from qa.L0_e2e.server import Server
from tests.docs.pages import PAGES, blocks

STANDARD_PORT = re.compile(r":(800[0123])\b")
ALL_BLOCKS = [block for page in PAGES for block in blocks(page)]


@pytest.fixture(scope="module")
def example_repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    if (DIRECTORY / CACHE).is_dir():
        shutil.copytree(DIRECTORY / CACHE, folder / CACHE)
    generate(folder, retrain=False)
    return folder / CPU_REPOSITORY


def on_ports_of(server, block):
    if not STANDARD_PORT.search(block.code):
        return block.code
    assert server, f"{block.place} talks to a server, but no block before it is marked <!-- serve: REPOSITORY -->"
    ports = {"8000": server.http_port, "8001": server.grpc_port, "8002": server.metrics_port, "8003": server.json_port}
    return STANDARD_PORT.sub(lambda match: f":{ports[match[1]]}", block.code)


@pytest.mark.parametrize("page", [page for page in PAGES if any(b.runs for b in blocks(page))], ids=lambda p: p.name)
def test_page_runs(page, example_repository, tmp_path, monkeypatch):
    shutil.copytree(example_repository, tmp_path / CPU_REPOSITORY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    namespace, server = {"__name__": "__main__"}, None
    with ExitStack() as servers:
        for block in blocks(page):
            if block.repository:
                servers.close()
                server = servers.enter_context(Server(*block.repository.split()))
                assert server.is_ready(), server.log
            if block.runs and block.language == "python":
                exec(compile(on_ports_of(server, block), block.place, "exec"), namespace)
            elif block.runs:
                command = ["bash", "-euo", "pipefail", "-c", on_ports_of(server, block)]
                done = subprocess.run(command, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL)
                assert done.returncode == 0, f"{block.place}\n{done.stdout}{done.stderr}"
                # curl succeeds whatever the server says.
                assert '{"error"' not in done.stdout, f"{block.place}\n{done.stdout}"


@pytest.mark.parametrize(
    "block",
    [block for block in ALL_BLOCKS if not block.runs and block.language in ("bash", "python", "protobuf")],
    ids=lambda block: block.place,
)
def test_block_that_is_not_run_is_well_formed(block):
    if block.language == "protobuf":
        assert text_format.Parse(block.code, ModelConfig()).ListFields()
    elif block.language == "python":
        assert ast.parse(block.code).body
    else:
        assert subprocess.run(["bash", "-n", "-c", block.code]).returncode == 0
        for arguments in re.findall(r"^(?:\w+=\S+ )*\S*filbert ([^|&>;\n]+)", block.code.replace("\\\n", " "), re.M):
            assert parse_arguments(shlex.split(arguments, comments=True)).run
