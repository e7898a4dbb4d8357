"""Groups as eksctl and EKS make them."""

import pytest

from api.sandbox.processes import LOOPBACK, free_port
from autoscaler.model.nodes import Taint
from tests.providers.aws.account import TEMPLATE_TAG
from tests.providers.aws.test_listing import listed
from tests.rig.waiting import wait_for

TAINT_TAG = f"{TEMPLATE_TAG}taint/dedicated"
BOOTSTRAP = "/etc/eks/bootstrap.sh prod --kubelet-extra-args '{}'"


@pytest.mark.parametrize(("text", "value"), [("true", "true"), ("", ""), ("true:", "true")])
def test_a_taint_tag_without_an_effect_is_no_schedule(account, provider, text, value):
    name = account.add_group(tags={TAINT_TAG: text})
    groups, problems = listed(provider)
    assert (groups[name].template.taints, problems) == ((Taint("dedicated", value, "NoSchedule"),), {})


def test_the_taint_in_eks_settles_the_effect_of_a_tag(account, provider):
    taints = [{"key": "dedicated", "value": "true", "effect": "PREFER_NO_SCHEDULE"}]
    name = account.add_managed_group({TAINT_TAG: "true"}, taints=taints)
    assert listed(provider)[0][name].template.taints == (Taint("dedicated", "true", "PreferNoSchedule"),)


def test_user_data_settles_the_effect_of_a_tag_and_adds_labels_but_no_startup_taint(account, provider):
    flags = "--node-labels=team=a,tier=data --register-with-taints=dedicated=true:NoExecute,booting:NoSchedule"
    tags = {TAINT_TAG: "true", f"{TEMPLATE_TAG}label/tier": "tag"}
    name = account.add_group(tags=tags, LaunchTemplate=account.add_template(user_data=BOOTSTRAP.format(flags)))
    template = listed(provider)[0][name].template
    assert template.taints == (Taint("dedicated", "true", "NoExecute"),)
    assert (template.labels["team"], template.labels["tier"]) == ("a", "tag")


def test_a_silent_eks_is_asked_once_and_the_group_goes_by_its_tags_until_it_answers(
    account, limiter, monkeypatch, request
):
    monkeypatch.setattr("providers.aws.node_templates.EKS_FIRST_TIMEOUT", 0.05)
    provider = account.create(limiter, lambda: None)
    request.addfinalizer(provider.close)
    user_data = BOOTSTRAP.format("--register-with-taints=batch:NoSchedule")
    name = account.add_managed_group({f"{TEMPLATE_TAG}label/tier": "tag"}, user_data, labels={"tier": "eks"})
    account.silent.add("DescribeNodegroup")
    for _ in range(3):
        groups, problems = listed(provider)
        assert groups[name].template.labels.items() >= {"tier": "tag", "eks.amazonaws.com/nodegroup": "batch"}.items()
        assert groups[name].template.taints == (Taint("batch"),)
        assert "EKS cannot be asked" in problems[name]
    assert wait_for(lambda: account.count("DescribeNodegroup")) == 1

    provider.start()
    wait_for(lambda: provider.freshness()[0].synced)
    account.silent.clear()
    wait_for(lambda: provider.groups()[0].template.labels["tier"] == "eks")
    assert all(problem.expected for problem in provider.problems())


def test_a_group_goes_by_its_tags_when_eks_takes_no_connection(account, provider, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_EKS", f"http://{LOOPBACK}:{free_port()}")
    name = account.add_managed_group({TAINT_TAG: "true"})
    assert listed(provider)[0][name].template.taints == (Taint("dedicated", "true"),)
