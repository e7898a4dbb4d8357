"""Live cases for any autoscaler that takes the Cluster Autoscaler's flags. docs/benchmarks.md describes them."""

Figures = dict[str, float]
