"""The alert rules and the dashboard's panels."""

import json

import yaml

from tests.deploy.chart import DEPLOY

ALERTS = DEPLOY / "monitoring/alerts.yaml"
RULES = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
PANELS = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())["panels"]
