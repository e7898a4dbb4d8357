"""promtool plays the alert rules through a trial, in which the only metrics are a dry run's."""

import json
import subprocess

from tests.deploy.queries import ALERTS, RULES
from tests.rig.tools import on_path


def test_no_alert_fires_for_a_dry_run_but_it_hides_no_live_service_that_has_gone(tmp_path):
    trial = [
        {"series": f'dry_run_nodetide_{name}{{job="trial"}}', "values": "1x600"}
        for name in ("leader", "unserved_pods", "problems", "paused")
    ]
    gone = {"series": 'nodetide_leader{job="live"}', "values": "1x5 stale"}
    absent = 'ALERTS{alertname="NodetideAbsent", alertstate="firing", severity="critical"}'
    cases = [
        {"input_series": trial, "alert_rule_test": [{"eval_time": "9h", "alertname": name} for name in RULES]},
        *(
            {
                "input_series": series,
                "promql_expr_test": [
                    {"expr": "ALERTS", "eval_time": "1h", "exp_samples": [{"labels": absent, "value": 1}]}
                ],
            }
            for series in ([*trial, gone], [])
        ),
    ]
    (tmp_path / "cases.yaml").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "tests": [case | {"interval": "1m"} for case in cases]})
    )
    command = [on_path("promtool"), "test", "rules", tmp_path / "cases.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
