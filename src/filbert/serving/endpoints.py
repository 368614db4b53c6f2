"""Where the server listens: its endpoints, their addresses, and whether it is fit to be reached from elsewhere."""

import ipaddress
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from filbert.errors import ConfigError
from filbert.serving.flags import Flags
from filbert.serving.installation import Installation

ACCEPT_FLAG = "--accept-server-faults"
EVERY_INTERFACE = "0.0.0.0"
LISTENERS_VARIABLE = "FILBERT_LISTENERS"
"""What `listeners/listeners.c` reads."""
JSON = "json"
"""The one service that is filbert's own, and not Triton's."""
PRIVATE_SOCKET = "http"
"""In the roll call's folder: where filbert reaches a server that has no HTTP endpoint."""
_LOOPBACK_OF = {EVERY_INTERFACE: "127.0.0.1", "::": "::1"}

KNOWN_FAULTS = {
    "gRPC clients that cancel or pass a deadline crash it": (2, 59),
    "a request that claims a huge shape stalls or aborts it": (2, 59),
    "an HTTP request can overrun its stack, and may run code (CVE-2025-23310, CVE-2025-23311 and the like)": (2, 62),
}
"""Each with the first release of Triton that has all its fixes."""


@dataclass(frozen=True)
class Endpoint:
    service: str
    address: str
    """Always a number. Triton's HTTP servers look up no names, and bind to some other address when given one."""
    port: int

    @property
    def address_for_triton(self) -> str:
        if ":" not in self.address:
            return self.address
        return f"[{self.address}]" if self.service == "grpc" else f"ipv6:{self.address}"

    @property
    def local_address(self) -> str:
        return _LOOPBACK_OF.get(self.address, self.address)

    def listen(self, is_shared: bool = False) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        try:
            return socket.create_server((self.address, self.port), family=family, reuse_port=is_shared)
        except OSError as error:
            reason = (error.strerror or str(error)).partition(" (")[0].lower()
            raise ConfigError(
                f"cannot listen on {self.address} port {self.port}: {reason}; "
                f"choose another with --{self.service}-port or --host"
            ) from None


def find_endpoints(flags: Flags, host: str, json_port: int | None = None) -> list[Endpoint]:
    """Those that are on. Each listens on `host`, unless a flag gives it an address of its own."""
    # On Vertex AI, Triton's service for that takes the place of HTTP and gRPC.
    on_vertex = os.environ.get("AIP_MODE") == "PREDICTION"
    defaults = {
        "http": (not on_vertex, "8000"),
        "grpc": (not on_vertex, "8001"),
        "metrics": (True, "8002"),
        "sagemaker": (False, "8080"),
        "vertex-ai": (on_vertex, os.environ.get("AIP_HTTP_PORT", "8080")),
    }
    found = []
    for service, (is_on, default_port) in defaults.items():
        if flags.is_on(f"allow-{service}", is_on):
            port = flags.get(f"{service}-port", default_port)
            if not (port.isdecimal() and int(port) < 1 << 16):
                raise ConfigError(f"--{service}-port is {port!r}; expected a number from 0 to 65535")
            if int(port) == 0 and service in ("sagemaker", "vertex-ai"):
                raise ConfigError(f"--{service}-port is 0; expected a number from 1 to 65535")
            found.append(Endpoint(service, _as_number(flags.get(f"{service}-address", host)), int(port)))
    if json_port is not None:
        if not 0 < json_port < 1 << 16:
            raise ConfigError(f"--json-port is {json_port}; expected a number from 1 to 65535")
        if (http := http_endpoint(found)) and not http.port:
            raise ConfigError("--http-port is 0, so the JSON port could not find it; expected a number from 1 to 65535")
        found.append(Endpoint(JSON, _as_number(host), json_port))
    return found


def http_endpoint(endpoints: Sequence[Endpoint]) -> Endpoint | None:
    return next((each for each in endpoints if each.service == "http"), None)


def _as_number(address: str) -> str:
    """A name that has addresses of both kinds stands for its first of IPv4."""
    name = address.removeprefix("ipv4:").removeprefix("ipv6:").strip("[]") or EVERY_INTERFACE
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot listen on {address!r}, which is no address or known name: {error}") from None
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def check_exposure(endpoints: Sequence[Endpoint], installation: Installation) -> None:
    """Raises if other machines could reach a server with known faults."""
    exposed = [endpoint for endpoint in endpoints if not ipaddress.ip_address(endpoint.address).is_loopback]
    if not exposed:
        return
    version = installation.version()
    if faults := [fault for fault, fixed_in in KNOWN_FAULTS.items() if version < fixed_in]:
        server = f"is Triton {'.'.join(map(str, version))}" if version else "names no release, so may be an old Triton"
        raise ConfigError(
            f"will not serve {exposed[0].service} on {exposed[0].address}, beyond loopback: {installation.program} "
            f"{server} with known faults: {'; '.join(faults)}. A current server comes in NVIDIA's image "
            "nvcr.io/nvidia/tritonserver, on which filbert's ./build.sh builds; or name one with --tritonserver. "
            f"To accept the risk, pass {ACCEPT_FLAG}"
        )


def check_ports(endpoints: Sequence[Endpoint], flags: Flags) -> None:
    seen: dict[tuple[str, int], str] = {}
    for endpoint in endpoints:
        first = seen.setdefault((endpoint.address, endpoint.port), endpoint.service)
        if endpoint.port and first != endpoint.service:
            raise ConfigError(f"--{first}-port and --{endpoint.service}-port are both {endpoint.port}")
        endpoint.listen(flags.is_on(f"reuse-{endpoint.service}-port", False)).close()


def with_addresses(flags: Flags, endpoints: Sequence[Endpoint], known: Sequence[str]) -> Flags:
    for endpoint in endpoints:
        if (name := f"{endpoint.service}-address") in known:
            flags = flags.without(name).plus(name, endpoint.address_for_triton)
    return flags


@contextmanager
def handing_over(endpoints: Sequence[Endpoint], flags: Flags) -> Iterator[dict[int, int]]:
    """Sockets for the endpoints that have no flag for their address, SageMaker's and Vertex AI's, by port.

    Triton would bind those to every interface. `listeners/listeners.c` gives it these sockets instead.
    """
    with ExitStack() as stack:
        yield {
            endpoint.port: stack.enter_context(endpoint.listen()).fileno()
            for endpoint in endpoints
            if endpoint.service != JSON
            and endpoint.address != EVERY_INTERFACE
            and not flags.all(f"{endpoint.service}-address")
        }
