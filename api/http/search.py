"""Finds any pod or node by a part of its name, for the page's search box."""

import heapq
import re
from collections.abc import Iterable, Sequence

from api.http import explain, schema
from autoscaler.reporting.report import Report

MOST_RESULTS = 10
LONGEST_QUERY = 400
# A kind, spelt in any way that kubectl takes or prints.
_KIND = re.compile(r"(?:(?P<pod>pods?|po)|(?P<node>nodes?|no))[/ ]")


def search(report: Report, query: str, dry_run: bool, now: float) -> schema.SearchResults:
    """Every word of the query must be part of the name. `pod/` or `node/` in front of it selects one kind."""
    query, cluster = query[:LONGEST_QUERY].strip().lower(), report.snapshot.cluster
    kind = _KIND.match(query)
    words = query[kind.end() if kind else 0 :].split()
    pod_keys: list[str] = []
    node_names: list[str] = []
    if words and not (kind and kind["node"]):
        bound = (pod.key for info in cluster.node_infos.values() for pod in info.pods)
        pod_keys = _matching((*cluster.pending, *bound), words)
    if words and not (kind and kind["pod"]):
        node_names = _matching(cluster.node_infos, words)
    pods = (explain.explain_pod(report, *_split(key), dry_run, now) for key in _best(pod_keys, words[-1:]))
    nodes = (explain.explain_node(report, name, dry_run, now) for name in _best(node_names, words[-1:]))
    return schema.SearchResults(
        pods=[pod for pod in pods if pod],
        pods_left_out=max(0, len(pod_keys) - MOST_RESULTS),
        nodes=[node.node for node in nodes if node],
        nodes_left_out=max(0, len(node_names) - MOST_RESULTS),
    )


def _matching(names: Iterable[str], words: Sequence[str]) -> list[str]:
    found = list(names)
    for word in set(words):
        found = [name for name in found if word in name]
    return found


def _best(names: Sequence[str], exact: Sequence[str]) -> list[str]:
    """The first names, but with an exact match in front, with or without its namespace."""
    return heapq.nsmallest(MOST_RESULTS, names, key=lambda name: name not in exact and _split(name)[1] not in exact)


def _split(key: str) -> tuple[str, str]:
    namespace, _, name = key.rpartition("/")
    return namespace, name
