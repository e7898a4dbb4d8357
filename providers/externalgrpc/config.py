"""`--cloud-config` for externalgrpc: where the server is, and the certificates for talking to it."""

import re
import ssl
from pathlib import Path

import msgspec

from autoscaler.client.proxies import proxy_from_environment
from autoscaler.files import BadFile, load
from autoscaler.model.units import parse_duration
from autoscaler.provider import BadConfig

_ADDRESS = re.compile(r"(?:dns:///)?(?:\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\]|[\w.-]*):([0-9]{1,5})|unix:.+", re.ASCII)


class GrpcConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An unknown key is refused, because a mistyped `cert` would otherwise turn encryption off."""

    address: str
    cert: str = ""
    key: str = ""
    cacert: str = ""
    grpc_timeout: str = "5s"

    @property
    def timeout(self) -> float:
        return parse_duration(self.grpc_timeout)

    @property
    def target(self) -> str:
        """Upstream's address is Go's, where no host means this one. gRPC's is a URI, so a zone's % is escaped."""
        return f"localhost{self.address}" if self.address.startswith(":") else self.address.replace("%", "%25")

    @property
    def proxy(self) -> str:
        """The one that upstream would use, or empty. gRPC's own rules for that differ from Go's. Raises ValueError."""
        if self.address.startswith("unix:"):
            return ""
        return proxy_from_environment(f"https://{self.target.removeprefix('dns:///')}")

    def certificates(self) -> tuple[bytes, ...]:
        """The authority, the key and the certificate as they are on disk now; none for plaintext."""
        return tuple(Path(path).read_bytes() for path in (self.cacert, self.key, self.cert) if self.cert)


def read_config(path: str) -> GrpcConfig:
    if not path:
        raise BadConfig("externalgrpc needs --cloud-config, a YAML file with the server's address")
    try:
        config = load(path, GrpcConfig)
    except BadFile as error:
        raise BadConfig(str(error)) from error
    try:
        _check(config)
    except ValueError as error:
        raise BadConfig(f"{path}: {error}") from error
    return config


def _check(config: GrpcConfig) -> None:
    address = _ADDRESS.fullmatch(config.address)
    if not address or not 0 < int(address[1] or 1) <= 65535:
        raise ValueError(f"address: {config.address!r} is not HOST:PORT")
    try:
        if config.timeout <= 0:
            raise ValueError("must be more than 0")
    except ValueError as error:
        raise ValueError(f"grpc_timeout: {error}") from error
    if config.cert:
        _check_certificates(config)


def _check_certificates(config: GrpcConfig) -> None:
    """gRPC takes any bytes, and then fails every call without saying why."""
    if not (config.key and config.cacert):
        raise ValueError("cert needs key and cacert as well")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(config.cacert)
    except OSError as error:
        raise ValueError(f"cacert: {config.cacert!r} is no readable PEM certificate: {error.strerror}") from error
    try:
        context.load_cert_chain(config.cert, config.key, password="")
    except OSError as error:
        pair = f"{config.cert!r} and {config.key!r}"
        raise ValueError(f"cert, key: {pair} are no readable, unencrypted PEM pair: {error.strerror}") from error
