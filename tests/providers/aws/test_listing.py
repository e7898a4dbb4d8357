import pytest

from autoscaler.model.groups import UNKNOWN_REVISION, GroupOptions, InstanceState, Pause
from autoscaler.model.nodes import ARCH, INSTANCE_TYPE, REGION, ZONE, Taint
from autoscaler.model.units import GIB
from autoscaler.provider import Unavailable
from tests.providers.aws.account import TEMPLATE_TAG
from tests.rig.waiting import wait_for

LISTING = "DescribeAutoScalingGroups"


def listed(provider):
    listing = provider.list_groups()
    problems = {}
    for problem in listing.problems:
        problems[problem.subject] = f"{problems.get(problem.subject, '')}{problem.message}\n"
    return {group.id: group for group in listing.groups}, problems


def about(memory):
    """The kubelet sees a few percent less than the instance has."""
    return pytest.approx(0.95 * memory, rel=0.01)


def mixed(template, *overrides):
    launch = {"LaunchTemplateSpecification": template, "Overrides": overrides}
    return {"MixedInstancesPolicy": {"LaunchTemplate": launch}}


def test_none_of_250_groups_is_missed_and_calls_grow_with_pages(account, provider, limiter):
    templates = [account.add_template() for _ in range(25)]
    names = [account.add_group(LaunchTemplate=templates[index % 25]) for index in range(250)]
    account.errors[LISTING] = [None, (400, "Throttling")]
    groups, problems = listed(provider)
    assert (set(groups), problems) == (set(names), {})
    assert all(group.template for group in groups.values())
    assert account.count(LISTING) == 3 + 1
    assert limiter.usage.total.requests == account.requests() == 4 + 2 + 1

    account.calls.clear()
    for name in names:
        account.hold(name, 1)
        account.add_activity(name, "Failed", "simulated", age=-60)
    by_name = account.create(limiter, None, node_group_auto_discovery=(), nodes=tuple(f"0:5:{name}" for name in names))
    groups, _ = listed(by_name)
    assert {name for name, group in groups.items() if group.launch_failure} == set(names)
    assert account.count(LISTING) == account.count("DescribeScalingActivities") == 3


def test_a_later_listing_of_idle_groups_is_one_call(account, provider):
    account.add_group(running=1)
    first = provider.list_groups()
    account.calls.clear()
    assert provider.list_groups() == first
    assert [call.method for call in account.calls] == [LISTING]


def test_throttling_that_lasts_fails_the_listing(account, provider):
    account.add_group()
    account.errors[LISTING] = [(400, "Throttling")] * 3
    with pytest.raises(Unavailable, match="Throttling"):
        provider.list_groups()


def test_discovery_needs_every_tag_and_named_groups_are_added(account, limiter):
    both = account.add_group(tags={"team": "a", "enabled": "x"})
    account.add_group(tags={"team": "b", "enabled": "x"})
    account.add_group(tags={"team": "a"})
    named, wide = account.add_group(max=9), account.add_group(min=1, running=1)
    discovery = (f"{account.discovery},enabled", "asg:tag=team=a")
    nodes = (f"0:3:{named}", f"0:20:{wide}", "0:1:gone")
    groups, problems = listed(account.create(limiter, None, node_group_auto_discovery=discovery, nodes=nodes))
    assert {name: (group.min, group.max) for name, group in groups.items()} == {
        both: (0, 5),
        named: (0, 3),
        wide: (1, 5),
    }
    assert problems.keys() == {wide, "gone"}


def test_a_template_comes_from_the_instance_type_and_the_tags(account, provider):
    tags = {
        f"{TEMPLATE_TAG}label/example.com/pool": "gpu",
        f"{TEMPLATE_TAG}taint/dedicated": "ml:NoSchedule",
        f"{TEMPLATE_TAG}resources/ephemeral-storage": "100Gi",
        f"{TEMPLATE_TAG}resources/pods": "58",
        f"{TEMPLATE_TAG}autoscaling-options/scaledownunneededtime": "1h",
        "nodetide.io/hourly-price": "0.526",
        "nodetide.io/pause": "scale-down",
    }
    name = account.add_group(tags=tags, LaunchTemplate=account.add_template("g4dn.xlarge"))
    groups, problems = listed(provider)
    group = groups[name]
    amounts = {
        "cpu": 3920,
        "memory": pytest.approx(14.55 * GIB, rel=0.01),
        "nvidia.com/gpu": 1,
        "pods": 58,
        "ephemeral-storage": 100 * GIB,
    }
    labels = {"example.com/pool": "gpu", ARCH: "amd64", INSTANCE_TYPE: "g4dn.xlarge", ZONE: "us-east-1a"}
    assert group.template.allocatable == amounts
    assert group.template.labels.items() >= (labels | {REGION: "us-east-1"}).items()
    assert group.template.taints == (Taint("dedicated", "ml"),)
    assert (group.price, group.pause, problems) == (0.526, Pause.SCALE_DOWN, {})
    assert group.options == GroupOptions(scale_down_unneeded_time=3600)


def test_a_launch_configuration_names_the_type(account, provider):
    account.moto.autoscaling.create_launch_configuration(
        LaunchConfigurationName=account.tag, ImageId=account.moto.image["ImageId"], InstanceType="m6g.large"
    )
    name = account.add_group(LaunchConfigurationName=account.tag)
    assert listed(provider)[0][name].template.labels[ARCH] == "arm64"


def test_a_mixed_policy_promises_only_what_each_of_its_types_has(account, provider):
    types = ({"InstanceType": name} for name in ("g4dn.2xlarge", "c5.xlarge", "r5.large"))
    name = account.add_group(**mixed(account.add_template(), *types))
    least = {"cpu": 2000, "memory": about(8 * GIB), "pods": 29, "ephemeral-storage": 20 * GIB}
    assert listed(provider)[0][name].template.capacity == least


def test_instance_requirements_are_resolved_to_types(account, provider):
    action = "GetInstanceTypesFromInstanceRequirements"
    items = "".join(f"<item><instanceType>{name}</instanceType></item>" for name in ("m5.2xlarge", "m5.xlarge"))
    account.replies[action] = f"<{action}Response><instanceTypeSet>{items}</instanceTypeSet></{action}Response>"
    wanted = {"InstanceRequirements": {"VCpuCount": {"Min": 3}, "MemoryMiB": {"Min": 9000}}}
    name = account.add_group(**mixed(account.add_template(), wanted))
    capacity = listed(provider)[0][name].template.capacity
    assert (capacity["cpu"], capacity["memory"]) == (4000, about(16 * GIB))
    [asked] = (call.fields for call in account.calls if call.method == action)
    assert (asked["ArchitectureType.1"], asked["InstanceRequirements.VCpuCount.Min"]) == ("x86_64", "3")


def test_instance_requirements_work_with_an_ssm_alias_for_the_image(account, provider):
    def answer_with(image):
        version = f"<launchTemplateData><imageId>{image}</imageId></launchTemplateData>"
        version += "<launchTemplateId>lt-1</launchTemplateId><versionNumber>1</versionNumber>"
        account.replies[versions] = (
            f"<R><launchTemplateVersionSet><item>{version}</item></launchTemplateVersionSet></R>"
        )

    def resolve_in_the_next_answer():
        account.before[versions] = lambda: answer_with(account.moto.image["ImageId"])

    versions, matches = "DescribeLaunchTemplateVersions", "GetInstanceTypesFromInstanceRequirements"
    answer_with("resolve:ssm:/images/workers")
    account.before[versions] = resolve_in_the_next_answer
    account.replies[matches] = (
        "<R><instanceTypeSet><item><instanceType>m5.xlarge</instanceType></item></instanceTypeSet></R>"
    )
    wanted = {"InstanceRequirements": {"VCpuCount": {"Min": 3}, "MemoryMiB": {"Min": 9000}}}
    name = account.add_group(**mixed(account.add_template(), wanted))
    assert listed(provider)[0][name].template.capacity["cpu"] == 4000
    assert [call.fields.get("ResolveAlias") for call in account.calls if call.method == versions] == [None, "true"]


def test_cores_that_a_launch_template_switches_off_are_not_promised(account, provider):
    template = account.add_template("m5.2xlarge", CpuOptions={"CoreCount": 4, "ThreadsPerCore": 1})
    name = account.add_group(LaunchTemplate=template)
    assert listed(provider)[0][name].template.capacity["cpu"] == 4000


def test_a_part_of_a_gpu_counts_as_one_device(account, provider):
    name = account.add_group(LaunchTemplate=account.add_template("g6f.large"))
    assert listed(provider)[0][name].template.capacity["nvidia.com/gpu"] == 1


def test_more_tags_than_aws_takes_as_filters_are_all_required(account, limiter):
    whole, _ = (account.add_group(tags=dict.fromkeys(keys, "x")) for keys in ("abcdef", "abcde"))
    discovery = (f"{account.discovery},a,b,c,d,e,f",)
    assert listed(account.create(limiter, None, node_group_auto_discovery=discovery))[0].keys() == {whole}
    assert [*account.calls[0].fields.values()].count("tag-key") == 5


def test_a_new_template_version_changes_the_revision(account, provider):
    template = account.add_template()
    name = account.add_group(LaunchTemplate=template | {"Version": "1"})
    before = listed(provider)[0][name]
    data = {"InstanceType": "m5.large", "ImageId": account.moto.image["ImageId"], "KeyName": "new"}
    account.moto.ec2.create_launch_template_version(
        LaunchTemplateId=template["LaunchTemplateId"], LaunchTemplateData=data
    )
    account.moto.autoscaling.update_auto_scaling_group(
        AutoScalingGroupName=name, LaunchTemplate=template | {"Version": "2"}
    )
    after = listed(provider)[0][name]
    assert after.template == before.template
    assert after.template_revision != before.template_revision


def test_eks_adds_labels_and_taints_and_its_outage_buys_no_untainted_node(account, provider, limiter):
    name = account.add_managed_group(
        {f"{TEMPLATE_TAG}label/tier": "tag"},
        capacityType="SPOT",
        labels={"tier": "eks"},
        taints=[{"key": "batch", "effect": "NO_EXECUTE"}],
        eks_tags={f"{TEMPLATE_TAG}resources/example.com/fpga": "2"},
    )
    account.errors["DescribeNodegroup"] = [(503, "ServiceUnavailableException")] * 3
    assert listed(provider)[0][name].template is None

    template = wait_for(lambda: listed(provider)[0][name].template)
    labels = {"tier": "eks", "eks.amazonaws.com/nodegroup": "batch", "eks.amazonaws.com/capacityType": "SPOT"}
    assert template.labels.items() >= labels.items()
    assert (template.taints, template.capacity["example.com/fpga"]) == ((Taint("batch", "", "NoExecute"),), 2)

    account.errors["DescribeNodegroup"] = [(403, "AccessDeniedException")]
    groups, problems = listed(account.create(limiter, None))
    assert groups[name].template.labels["tier"] == "tag"
    assert "AccessDeniedException" in problems[name]


def test_each_bad_group_is_reported_and_stops_no_other(account, provider):
    good = account.add_group()
    weighted = account.add_group(**mixed(account.add_template(), {"InstanceType": "m5.large", "WeightedCapacity": "2"}))
    unknown = account.add_group(LaunchTemplate=account.add_template("z99.huge"))
    tainted = account.add_group(tags={f"{TEMPLATE_TAG}taint/a": "b:Never"})
    timed = account.add_group(tags={f"{TEMPLATE_TAG}autoscaling-options/scaledownunneededtime": "2 hours"})
    spread = account.add_group(zones=("us-east-1a", "us-east-1b"))
    groups, problems = listed(provider)
    assert problems.keys() == {weighted, unknown, tainted, timed, spread}
    assert {name for name, group in groups.items() if group.template} == {good, timed, spread}
    assert {name for name, group in groups.items() if group.removal_hold} == {timed}
    assert weighted not in groups
    assert "AZRebalance" in problems[spread]


def test_tags_are_enough_for_a_template_when_ec2_is_forbidden(account, provider):
    name = account.add_group(tags={f"{TEMPLATE_TAG}resources/cpu": "2", f"{TEMPLATE_TAG}resources/memory": "7Gi"})
    account.errors["DescribeLaunchTemplateVersions"] = [(403, "UnauthorizedOperation")]
    groups, problems = listed(provider)
    assert groups[name].template.capacity == {"cpu": 2000, "memory": 7 * GIB, "pods": 110}
    assert "UnauthorizedOperation" in problems[name]


def test_upstreams_minimal_policy_is_told_every_missing_permission_in_the_first_listing(account, provider):
    plain = account.add_group()
    overridden = account.add_group(**mixed(account.add_template(), {"InstanceType": "c5.large"}))
    account.denied |= {"DescribeInstanceTypes", "DescribeLaunchTemplateVersions"}
    groups, problems = listed(provider)
    for name in (plain, overridden):
        assert groups[name].template is None
        assert "allow ec2:DescribeInstanceTypes in the IAM role's policy" in problems[name]
        assert "allow ec2:DescribeLaunchTemplateVersions in the IAM role's policy" in problems[name]
    account.calls.clear()
    listed(provider)
    assert [call.method for call in account.calls] == [LISTING]


def test_overrides_name_their_types_without_leave_to_read_the_launch_template(account, provider):
    name = account.add_group(**mixed(account.add_template(), {"InstanceType": "c5.large"}))
    account.denied.add("DescribeLaunchTemplateVersions")
    assert listed(provider)[0][name].template.allocatable["cpu"] == 1930


def test_lifecycle_states_decide_what_counts(account, provider):
    name = account.add_group(running=4)
    ids = sorted(account.instances(name))
    account.stages.update(zip(ids, ("Pending:Wait", "InService", "Terminating:Wait", "Standby"), strict=True))
    instances = listed(provider)[0][name].instances
    assert [one.state for one in instances] == [InstanceState.CREATING, InstanceState.RUNNING, InstanceState.DELETING]
    assert instances[0].provider_id == f"aws:///us-east-1a/{ids[0]}"


def test_a_description_that_lacks_a_field_fails_only_its_group(account, provider):
    tags = f"<Tags><member><Key>{account.tag}</Key></member></Tags>"
    group = f"<member><AutoScalingGroupName>odd</AutoScalingGroupName>{tags}</member>"
    groups = f"<AutoScalingGroups>{group}</AutoScalingGroups>"
    account.replies[LISTING] = f"<{LISTING}Response><{LISTING}Result>{groups}</{LISTING}Result></{LISTING}Response>"
    assert "lacks 'MinSize'" in listed(provider)[1]["odd"]


@pytest.mark.parametrize("call", ["DescribeLaunchTemplateVersions", "DescribeInstanceTypes"])
@pytest.mark.parametrize(("error", "known"), [((503, "Unavailable"), False), ((403, "AccessDenied"), True)])
def test_the_revision_is_unknown_only_during_an_outage(account, provider, monkeypatch, call, error, known):
    monkeypatch.setattr("providers.aws.session.ATTEMPTS", 1)
    name = account.add_group(tags={TEMPLATE_TAG + "resources/cpu": "2", TEMPLATE_TAG + "resources/memory": "8Gi"})
    account.errors[call] = [error] * 5
    group = listed(provider)[0][name]
    assert group.template
    assert (group.template_revision != UNKNOWN_REVISION) is known
