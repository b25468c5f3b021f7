"""`doctor --learn`: finds the hosts and ports that setup and the gates use."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from loopd.common.text import listing
from loopd.config import loader
from loopd.config.schema import SandboxConfig
from loopd.config.snapshot import Inputs
from loopd.runner.base.observer import Observer
from loopd.runner.doctor import gate, host
from loopd.runner.doctor.check import Check
from loopd.workspace.repository import Base, Repository
from loopd.workspace.sandbox.bubblewrap import Bubblewrap
from loopd.workspace.sandbox.outside import rules
from loopd.workspace.sandbox.records import Connection

_OPEN_NETWORK = [rules.ANYWHERE, "127.0.0.0/8"]
_WEB_PORTS = (80, 443)
_REACHED_AS_LOCALHOST = ("127.0.0.1", "::1", "0.0.0.0", "::", "::ffff:127.0.0.1")


@dataclass
class Offer:
    """What [sandbox] lacks."""

    kind: str | None = None
    network: list[str] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    checkout: Path | None = None
    """None for a git URL, whose config loopd cannot change."""

    @property
    def additions(self) -> loader.Values:
        values = {"kind": self.kind, "network": self.network, "ports": self.ports}
        return {key: value for key, value in values.items() if value}

    def add(self, used: list[Connection], config: SandboxConfig) -> None:
        """Take in those of the connections that the config does not allow."""
        allowed = rules.NetworkRules(config.network, [], config.ports)
        hosts, ports = [], set()
        for each in used:
            if each.host in rules.LOOPBACK_NAMES:
                ports.add(each.port)
                continue
            for name in (each.host, each.address) if each.address != "-" else (each.host,):
                try:
                    allowed.require_name(name, each.port)
                except rules.Refused:
                    hosts.append(_entry(name, each.port))
        self.network, self.ports = list(dict.fromkeys(hosts)), sorted(ports - set(allowed.ports))


def try_gates(
    repository: Repository, base: Base, inputs: Inputs, observer: Observer, offer: Offer
) -> Iterator[Check]:
    """Run setup and the gates with the network open, and add what they have used to the offer."""
    config = inputs.config.sandbox
    offer.checkout = None if repository.url else repository.root
    if config.kind == "none" and Bubblewrap().problem():
        yield Check("sandbox", "failed", "--learn needs one", host.how_to_get_a_sandbox())
        return
    if config.kind == "none":
        offer.kind = Bubblewrap.kind
    opened = {"kind": offer.kind or config.kind, "network": _OPEN_NETWORK, "ports": _open_ports()}
    values = loader.merged(inputs.values, {"sandbox": opened})
    trial = gate.run_gates(repository, base, Inputs("", values, {}, {}), observer)
    yield from trial.checks
    used = [each for each in trial.connections if each.is_allowed]
    offer.add(used, config)
    names = list(dict.fromkeys(_entry(each.host, each.port) for each in used))
    detail = f"They have used {listing(names, 20)}" if used else "They have used no host"
    if any(check.status == "failed" for check in trial.checks):
        fix = "Run `loopd doctor --learn` again once they pass."
        yield Check("network", "warning", f"{detail} so far", fix)
    else:
        is_complete = used and not (offer.network or offer.ports)
        yield Check(
            "network", "ok", f"{detail}{', which the config allows' if is_complete else ''}."
        )


def _open_ports() -> list[int]:
    """Return the ports on which a server of this machine listens for `localhost`."""
    sockets = []
    with suppress(psutil.AccessDenied):  # macOS tells only root
        sockets = psutil.net_connections("tcp")
    listening = (each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
    return sorted({each.port for each in listening if each and each.ip in _REACHED_AS_LOCALHOST})


def _entry(name: str, port: int) -> str:
    """Return the entry for `network`. One for this machine opens only the port that was used."""
    is_local = name == "localhost"
    with suppress(ValueError):
        is_local = ipaddress.ip_address(name).is_loopback
    if port in _WEB_PORTS and not is_local:
        return name
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
