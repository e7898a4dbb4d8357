"""A real Prometheus loads the alerts, and answers them and the dashboard's queries about made-up replicas."""

import json
import re
import subprocess
import time

import pytest
import urllib3

from api.sandbox.processes import Child, free_port
from tests.autoscaler.client.servers import Server
from tests.deploy.queries import ALERTS, PANELS, RULES
from tests.rig import tool, wait_for
from tests.rig.tools import on_path

CA = "cluster_autoscaler_"


def well(now):
    return {
        "nodetide_leader": 1,
        "nodetide_limiter_qps": 100,
        'nodetide_cache_age_seconds{cache="pods"}': 0,
        'nodetide_group_size{node_group="a",kind="min"}': 0,
        'nodetide_group_size{node_group="a",kind="target"}': 2,
        'nodetide_group_size{node_group="a",kind="max"}': 5,
        **{f'nodetide_group_size{{node_group="fixed",kind="{kind}"}}': 3 for kind in ("min", "target", "max")},
        'nodetide_group_backoff{node_group="a"}': 0,
        "nodetide_paused": 0,
        "nodetide_problems": 0,
        "nodetide_unserved_pods": 0,
        'nodetide_hourly_cost{node_group="a",estimate="false"}': 2,
        'nodetide_unused_hourly_cost{node_group="a",estimate="false"}': 0.5,
        **{f'nodetide_pod_wait_seconds_bucket{{le="{bound}"}}': now for bound in (600, 900, "+Inf")},
        f"{CA}cluster_safe_to_autoscale": 1,
        f'{CA}last_activity{{activity="mainSuccessful"}}': now,
        'rest_client_requests_total{code="200",method="GET",host="a"}': now,
    }


def troubled(now):
    return well(now) | {
        "nodetide_limiter_qps": 1e-6,
        'nodetide_cache_age_seconds{cache="pods"}': 900,
        'nodetide_group_size{node_group="a",kind="target"}': 5,
        'nodetide_group_backoff{node_group="a"}': 1,
        "nodetide_paused": 1,
        "nodetide_problems": 1,
        "nodetide_unserved_pods": 1,
        'nodetide_unused_hourly_cost{node_group="a",estimate="false"}': 1.5,
        'nodetide_pod_wait_seconds_bucket{le="600"}': 0,
        f"{CA}cluster_safe_to_autoscale": 0,
        f'{CA}last_activity{{activity="mainSuccessful"}}': 0,
    }


def standby(now):
    return troubled(now) | {
        "nodetide_leader": 0,
        "nodetide_limiter_qps": -1,
        'nodetide_cache_age_seconds{cache="pods"}': 0,
    }


def upstream(now):
    return {name: value for name, value in troubled(now).items() if not name.startswith("nodetide_")}


JOBS = {"well": [well, standby], "troubled": [troubled, standby], "leaderless": [standby], "upstream": [upstream]}


def serve_metrics(call):
    _, job, index = call.path.split("/")
    text = "".join(f"{name} {value}\n" for name, value in JOBS[job][int(index)](time.time()).items())
    call.answer(200, text.encode(), {"Content-Type": "text/plain; version=0.0.4"})


@pytest.fixture(scope="module")
def replicas():
    with Server(serve_metrics) as server:
        yield [
            {
                "targets": [f"127.0.0.1:{server.server_port}"],
                "labels": {"job": job, "instance": f"{job}-{index}", "__metrics_path__": f"/{job}/{index}"},
            }
            for job, members in JOBS.items()
            for index in range(len(members))
        ]


@pytest.fixture(scope="module")
def query(replicas, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    scrape = {"job_name": "replicas", "scrape_interval": "1s", "static_configs": replicas}
    (folder / "prometheus.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    process = Child([tool("prometheus"), f"--web.listen-address={address}", *flags], folder / "log", {})

    def ask(expression, **options):
        fields = {"query": expression, **options}
        answer = urllib3.request("GET", f"http://{address}/api/v1/query", fields=fields).json()
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]

    def complete_moment():
        """A slow scrape marks its series as stale, but none can change what lies before each replica's last."""
        scraped = [float(series["value"][1]) for series in ask("timestamp(up)")]
        live = "rate(rest_client_requests_total[1m]) and rest_client_requests_total"
        return len(scraped) == len(replicas) == len(ask(live, time=min(scraped))) and min(scraped)

    try:
        wait_for(lambda: "ready to receive web requests" in process.output() or not process.running)
        assert process.running, process.output()
        moment = wait_for(complete_moment)
        yield lambda expression: [series["metric"] for series in ask(expression, time=moment)]
    finally:
        process.kill()


def test_each_alert_fires_for_its_own_trouble_and_never_for_a_standby_or_upstream(query):
    fired = {name: [each.get("instance", each["job"]) for each in query(rule)] for name, rule in RULES.items()}
    assert fired == {name: ["troubled-0"] for name in RULES} | {
        "NodetideNoLeader": ["leaderless"],
        "NodetideAbsent": [],
    }


def test_prometheus_answers_every_dashboard_query_without_counting_standbys(query):
    def filled(target):
        return re.sub(r"\$(namespace|group)", ".*", target["expr"]).replace("$job", "troubled")

    answers = {
        panel["title"]: [query(filled(target).replace("$__rate_interval", "1m")) for target in panel["targets"]]
        for panel in PANELS
    }
    assert answers["Groups in back-off"] == [[{"node_group": "a"}]]
    assert answers["Hourly cost by group"] == [[{"node_group": "a", "estimate": "false"}]]
    assert answers["Pods' wait for a node"] == [[{}], [{}]]
    (problems,) = (panel["targets"][0] for panel in PANELS if panel["title"] == "Problems")
    assert query(f"({filled(problems)}) == 1")


def test_promtool_accepts_the_alert_rules():
    done = subprocess.run(
        [on_path("promtool"), "check", "rules", "--lint-fatal", ALERTS], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert f"{len(RULES)} rules found" in done.stdout
