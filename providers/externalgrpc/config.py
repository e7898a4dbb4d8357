"""Reads `--cloud-config` for externalgrpc: the server's address, and the certificates for mutual TLS."""

import re
import ssl
from pathlib import Path

import msgspec

from autoscaler.client.proxies import proxy_from_environment
from autoscaler.files import BadFile, errors_at, load
from autoscaler.model.units import parse_duration
from autoscaler.provider import BadConfig

_ADDRESS = re.compile(r"(?:dns:///)?(?:\[[0-9A-Fa-f:.]+(?:%[\w.-]+)?\]|[\w.-]*):([0-9]{1,5})|unix:.+", re.ASCII)


class GrpcConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The file's fields. An unknown key is an error, because a mistyped `cert` would turn encryption off."""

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
        """The address as a gRPC URI. The file has Go's form, where no host means localhost and % is not escaped."""
        return f"localhost{self.address}" if self.address.startswith(":") else self.address.replace("%", "%25")

    @property
    def proxy(self) -> str:
        """The proxy's URL, or empty. It follows Go's rules, which differ from gRPC's own. Raises ValueError."""
        if self.address.startswith("unix:"):
            return ""
        return proxy_from_environment(f"https://{self.target.removeprefix('dns:///')}")

    def certificates(self) -> tuple[bytes, ...]:
        """The CA, the key and the certificate as they are on disk now. Empty for plaintext."""
        return tuple(Path(path).read_bytes() for path in (self.cacert, self.key, self.cert) if self.cert)


def read_config(path: str) -> GrpcConfig:
    if not path:
        raise BadConfig("externalgrpc needs --cloud-config, a YAML file with the server's address")
    try:
        config = load(path, GrpcConfig)
        with errors_at(path):
            _check(config)
    except BadFile as error:
        raise BadConfig(str(error)) from error
    return config


def _check(config: GrpcConfig) -> None:
    address = _ADDRESS.fullmatch(config.address)
    if not address or not 0 < int(address[1] or 1) <= 65535:
        raise ValueError(f"address: {config.address!r} is not HOST:PORT")
    with errors_at("grpc_timeout"):
        if config.timeout <= 0:
            raise ValueError("must be more than 0")
    if config.cert:
        _check_certificates(config)


def _check_certificates(config: GrpcConfig) -> None:
    """Checks that the files are valid PEM. gRPC accepts any bytes, and then fails every call without saying why."""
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
