"""Which objects are ours to manage, and under which names: the auto-discovery flags and upstream's variables."""

from collections.abc import Iterable, Mapping

from autoscaler.model.value import Value

DEFAULT_GROUP = "cluster.x-k8s.io"
ARCHITECTURES = ("amd64", "arm64", "ppc64le", "s390x")


class Selector(Value, frozen=True):
    namespace: str = ""
    cluster: str = ""
    labels: Mapping[str, str] = {}

    @classmethod
    def parse(cls, flag: str) -> "Selector":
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
    selectors: tuple[Selector, ...] = ()
    group: str = DEFAULT_GROUP
    """The API group, which is also the prefix of most keys."""
    version: str = ""
    """Empty for the one that the server prefers."""
    arch: str = "amd64"

    @classmethod
    def parse(cls, flags: Iterable[str], environment: Mapping[str, str]) -> "Scope":
        """Raises ValueError."""
        arch = environment.get("CAPI_SCALE_ZERO_DEFAULT_ARCH") or "amd64"
        if arch not in ARCHITECTURES:
            raise ValueError(f"CAPI_SCALE_ZERO_DEFAULT_ARCH={arch!r}: it must be one of {', '.join(ARCHITECTURES)}")
        group = environment.get("CAPI_GROUP") or DEFAULT_GROUP
        return cls(tuple(map(Selector.parse, flags)), group, environment.get("CAPI_VERSION", ""), arch)

    @property
    def namespaces(self) -> tuple[str, ...]:
        """Those to watch. The empty name stands for all."""
        names = sorted({selector.namespace for selector in self.selectors})
        return tuple(names) if names and all(names) else ("",)

    @property
    def names_every_cluster(self) -> bool:
        """Whether the flags leave no doubt about which Clusters are meant."""
        return bool(self.selectors) and all(selector.cluster for selector in self.selectors)

    def names_cluster(self, namespace: str, name: str) -> bool:
        return any(one.namespace in ("", namespace) and one.cluster == name for one in self.selectors)

    def selects(self, namespace: str, cluster: str, labels: Mapping[str, str]) -> bool:
        return not self.selectors or any(
            one.namespace in ("", namespace) and one.cluster in ("", cluster) and one.labels.items() <= labels.items()
            for one in self.selectors
        )

    def key(self, name: str) -> str:
        return f"{self.group}/{name}"
