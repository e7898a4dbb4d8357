"""Finds the chosen provider, and imports no other: a cloud's SDK costs start-up time and memory."""

from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points

from autoscaler.extras import how_to_install
from autoscaler.provider import BadConfig, Provider, ProviderContext

ENTRY_POINTS = "nodetide.providers"
_SERVED_OTHERWISE = ("azure", "gce")
_EXTRA_OF_PACKAGE = {"boto3": "aws", "botocore": "aws", "grpc": "grpc", "google": "grpc"}


def load_provider(name: str) -> Callable[[ProviderContext], Provider]:
    """The factory of the provider that `--cloud-provider` names. Raises `BadConfig`."""
    entry = _find(name)
    try:
        create: Callable[[ProviderContext], Provider] = entry.load()
    except Exception as error:
        raise BadConfig(f"--cloud-provider={name} {_why_not_loaded(entry, error)}") from error
    if not callable(create):
        raise BadConfig(f"--cloud-provider={name} cannot be loaded: {entry.value} is not callable")
    return create


def _find(name: str) -> EntryPoint:
    installed = entry_points(group=ENTRY_POINTS)
    found = list(installed.select(name=name))
    if len(found) == 1:
        return found[0]
    if found:
        rivals = " and ".join(sorted(entry.value for entry in found))
        raise BadConfig(f"--cloud-provider={name} is installed more than once, as {rivals}; keep one")
    if name in _SERVED_OTHERWISE:
        raise BadConfig(
            f"--cloud-provider={name} is not built in: use clusterapi if Cluster API manages the machines, "
            "or externalgrpc with a provider server for that cloud"
        )
    raise BadConfig(f"--cloud-provider: {name!r} is unknown; installed are {', '.join(sorted(installed.names))}")


def _why_not_loaded(entry: EntryPoint, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and entry.dist and entry.dist.name == "nodetide":
        extra = _EXTRA_OF_PACKAGE.get((error.name or "").partition(".")[0])
        if extra:
            return f"needs the {extra} extra; {how_to_install(extra)}"
    return f"cannot be loaded from {entry.value}: {type(error).__name__}: {' '.join(str(error).split())}"
