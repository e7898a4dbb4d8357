import json
import re
from pathlib import Path

import botocore.session
from botocore import xform_name

ROOT = Path(__file__).parents[3]


def test_the_documented_policy_allows_exactly_the_calls_that_the_provider_makes():
    source = "".join(path.read_text() for path in (ROOT / "providers/aws").glob("*.py"))
    models = map(botocore.session.Session().get_service_model, ("autoscaling", "ec2", "eks", "pricing"))
    called = {
        f"{model.service_name}:{operation}"
        for model in models
        for operation in model.operation_names
        if f'"{xform_name(operation)}"' in source
    }
    [policy] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/providers/aws.md").read_text(), re.S)
    assert {action for statement in json.loads(policy)["Statement"] for action in statement["Action"]} == called
