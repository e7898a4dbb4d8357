"""Which Cluster API objects to manage, from --node-group-auto-discovery and the CAPI_* environment variables."""

from collections.abc import Iterable, Mapping

from autoscaler.model.value import Value

DEFAULT_GROUP = "cluster.x-k8s.io"
ARCHITECTURES = ("amd64", "arm64", "ppc64le", "s390x")


class DiscoveryFilter(Value, frozen=True):
    """One --node-group-auto-discovery flag. An empty field matches everything."""

    namespace: str = ""
    cluster: str = ""
    labels: Mapping[str, str] = {}

    @classmethod
    def parse(cls, flag: str) -> "DiscoveryFilter":
        def bad(why: str) -> ValueError:
            return ValueError(f"--node-group-auto-discovery={flag!r}: {why}")

        provider, colon, rest = flag.partition(":")
        if provider != "clusterapi" or not colon or ":" in rest:
            raise bad("it must look like clusterapi:namespace=NAME,clusterName=NAME,label=value")
        pairs: dict[str, str] = {}
        for pair in filter(str.strip, rest.split(",")):
            key, equals, value = (part.strip() for part in pair.partition("="))
            if not key or not equals or "=" in value:
                raise bad(f"{pair!r} is not key=value")
            if pairs.setdefault(key, value) != value:
                raise bad(f"{key!r} has two values; repeat the flag to match either")
        return cls(pairs.pop("namespace", ""), pairs.pop("clusterName", ""), pairs)


class Scope(Value, frozen=True):
    filters: tuple[DiscoveryFilter, ...] = ()
    group: str = DEFAULT_GROUP
    """The API group, which is also the prefix of most label and annotation keys."""
    version: str = ""
    """The API version, or empty for the server's preferred version."""
    arch: str = "amd64"

    @classmethod
    def parse(cls, flags: Iterable[str], environment: Mapping[str, str]) -> "Scope":
        """Builds the scope from the flag's values and the environment. Raises ValueError."""
        arch = environment.get("CAPI_SCALE_ZERO_DEFAULT_ARCH") or "amd64"
        if arch not in ARCHITECTURES:
            raise ValueError(f"CAPI_SCALE_ZERO_DEFAULT_ARCH={arch!r}: it must be one of {', '.join(ARCHITECTURES)}")
        group = environment.get("CAPI_GROUP") or DEFAULT_GROUP
        return cls(tuple(map(DiscoveryFilter.parse, flags)), group, environment.get("CAPI_VERSION", ""), arch)

    @property
    def namespaces(self) -> tuple[str, ...]:
        """The namespaces to watch. The empty name means all namespaces."""
        names = sorted({one.namespace for one in self.filters})
        return tuple(names) if names and all(names) else ("",)

    @property
    def names_every_cluster(self) -> bool:
        """Whether every auto-discovery flag names its Cluster, so that Nodes need not be asked."""
        return bool(self.filters) and all(one.cluster for one in self.filters)

    def names_cluster(self, namespace: str, name: str) -> bool:
        return any(one.namespace in ("", namespace) and one.cluster == name for one in self.filters)

    def selects(self, namespace: str, cluster: str, labels: Mapping[str, str]) -> bool:
        return not self.filters or any(
            one.namespace in ("", namespace) and one.cluster in ("", cluster) and one.labels.items() <= labels.items()
            for one in self.filters
        )

    def key(self, name: str) -> str:
        return f"{self.group}/{name}"
