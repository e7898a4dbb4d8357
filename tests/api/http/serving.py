"""The real HTTP server on a free loopback port, showing a report that a test has built."""

import contextlib

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from api.http.server import HttpServer
from autoscaler.client.limiter import Limiter
from autoscaler.settings import Settings
from tests.reports import HOST


class Served(contextlib.AbstractContextManager):
    def __init__(self, report=None, **settings):
        settings = Settings(**{"address": "127.0.0.1:0"} | settings)
        limiter = Limiter(settings.kube_api_qps)
        for host in report.loops[-1].requests if report and report.loops else [HOST]:
            limiter.usage.sent(host, "GET", 0.25)
            limiter.usage.ended(host, "GET", 200, 0.01)
        self.server = HttpServer(settings, limiter, lambda: 7)
        self.url = f"http://127.0.0.1:{self.server.port}"
        self.publish = self.server.publish
        if report:
            self.publish(report)
        self.server.start()

    def __exit__(self, *_):
        self.server.close()

    def get(self, path, method="GET", **headers):
        with urllib3.PoolManager(retries=False, timeout=60) as pool:
            return pool.request(method, self.url + path, headers=headers)

    def metrics(self):
        """Each sample's value, by its name and then its label values in the order of their names.

        To Prometheus an empty label is an absent one, so those are left out.
        """
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples)
        return {(one.name, *(value for _, value in sorted(one.labels.items()) if value)): one.value for one in samples}
