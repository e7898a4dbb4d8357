import contextlib

import pytest

REFRESHES = "DescribeInstanceRefreshes"


def refreshes(*statuses):
    members = "".join(f"<member><Status>{status}</Status></member>" for status in statuses)
    result = f"<{REFRESHES}Result><InstanceRefreshes>{members}</InstanceRefreshes></{REFRESHES}Result>"
    return f"<{REFRESHES}Response>{result}</{REFRESHES}Response>"


@pytest.fixture
def provider(account, limiter):
    account.replies[REFRESHES] = refreshes()
    with contextlib.closing(account.create(limiter, lambda: None, replace_drifted_nodes=True)) as made:
        yield made


def outdated_group(account, version="2", **options):
    """A group with one instance from version 1 of its template, and one from version 2."""
    template = account.add_template()
    add_version(account, template)
    name = account.add_group(running=2, LaunchTemplate=template | {"Version": version}, **options)
    old, new = sorted(account.instances(name))
    account.versions |= {old: "1", new: "2"}
    return name, template, old


def add_version(account, template):
    data = {"InstanceType": "m5.large", "ImageId": account.moto.image["ImageId"]}
    account.moto.ec2.create_launch_template_version(
        LaunchTemplateId=template["LaunchTemplateId"], LaunchTemplateData=data
    )


def drifted(provider):
    return {one.id for group in provider.list_groups().groups for one in group.instances if one.drift}


@pytest.mark.parametrize("version", ["2", "$Latest"])
def test_an_instance_of_another_version_has_drifted_except_during_a_refresh(account, provider, version):
    _, _, old = outdated_group(account, version)
    assert drifted(provider) == {old}
    account.replies[REFRESHES] = refreshes("InProgress")
    assert drifted(provider) == set()
    account.replies[REFRESHES] = refreshes("Cancelled")
    assert drifted(provider) == {old}


def test_an_instance_that_is_newer_than_the_cached_latest_version_has_not_drifted(account, provider):
    name, template, old = outdated_group(account, "$Latest")
    provider.list_groups()
    add_version(account, template)
    account.set_target(name, 3)
    account.versions |= dict.fromkeys(account.instances(name) - account.versions.keys(), "3")
    assert drifted(provider) == {old}


def test_eks_rolls_its_own_groups(account, provider):
    outdated_group(account, tags={"eks:nodegroup-name": "batch"})
    assert (drifted(provider), account.count(REFRESHES)) == (set(), 0)


def test_nothing_has_drifted_while_refreshes_cannot_be_read(account, provider):
    outdated_group(account)
    account.denied.add(REFRESHES)
    assert drifted(provider) == set()
    assert f"allow autoscaling:{REFRESHES}" in provider.list_groups().problems[0].message


def test_lifecycle_tags_are_read_and_a_bad_window_is_reported(account, provider):
    account.add_group(tags={"nodetide.io/max-node-age": "1h", "nodetide.io/disruption-window": "at night"})
    listing = provider.list_groups()
    assert (listing.groups[0].lifecycle.max_node_age, listing.groups[0].lifecycle.disruption_window.windows) == (
        3600,
        (),
    )
    assert "no drain begins" in listing.problems[0].message
