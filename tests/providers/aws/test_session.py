import json

import pytest

from autoscaler.provider import BadConfig, Unavailable

CREDENTIALS = json.dumps(
    dict.fromkeys(("AccessKeyId", "SecretAccessKey", "Token"), "simulated") | {"Expiration": "2999-01-01T00:00:00Z"}
)
OVERRIDE = """; shared with the cloud controller manager
[Global]
Zone = us-east-1a
[ServiceOverride "1"]
  Service = autoscaling
    Region = us-east-1
  URL = "{url}"
  SigningRegion = us-east-1 ; the same
"""


@pytest.fixture
def keyless(account, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return monkeypatch


@pytest.fixture
def with_role(keyless, tmp_path):
    (tmp_path / "token").write_text("simulated")
    keyless.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    keyless.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/nodetide")


@pytest.fixture(params=[0, 1], ids=["directly", "to assume a role"])
def roles_assumed(request, keyless, tmp_path):
    """A profile can name the metadata service as the source of the credentials with which it assumes a role."""

    def use(source):
        if request.param:
            role = "arn:aws:iam::123456789012:role/nodetide"
            (tmp_path / "config").write_text(f"[default]\nrole_arn = {role}\ncredential_source = {source}\n")
            keyless.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        return request.param

    return use


def test_a_role_that_cannot_be_assumed_is_no_verdict_on_the_call(account, limiter, with_role):
    account.errors["AssumeRoleWithWebIdentity"] = [(403, "AccessDenied")]
    with pytest.raises(Unavailable, match="AssumeRoleWithWebIdentity: AccessDenied"):
        account.create(limiter, None).list_groups()


def test_each_call_that_trades_a_service_account_token_pays_the_limiter(account, limiter, with_role):
    account.add_group()
    provider = account.create(limiter, None)
    assert account.requests() == 0
    account.errors["AssumeRoleWithWebIdentity"] = [(503, "ServiceUnavailable")]
    assert len(provider.list_groups().groups) == 1
    assert account.count("AssumeRoleWithWebIdentity") == 2
    assert limiter.usage.total.requests == account.requests()


def test_a_node_roles_credentials_are_fetched_outside_the_limiter(account, limiter, keyless, roles_assumed):
    assumed = roles_assumed("Ec2InstanceMetadata")
    roles = "/latest/meta-data/iam/security-credentials/"
    paths = {"/latest/api/token": "simulated", roles: "node", f"{roles}node": CREDENTIALS}
    account.replies |= paths
    # As the proxy too, so that no request leaves loopback even if the endpoint were ignored.
    for name in ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http_proxy"):
        keyless.setenv(name, account.url)
    keyless.delenv("AWS_EC2_METADATA_DISABLED")
    account.create(limiter, None).list_groups()
    assert account.count(*paths) == 3
    assert limiter.usage.total.requests == account.requests() - 3 == 1 + assumed


def test_pod_identity_credentials_are_fetched_outside_the_limiter(account, limiter, keyless, roles_assumed):
    assumed = roles_assumed("EcsContainer")
    account.replies["/credentials"] = CREDENTIALS
    keyless.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{account.url}/credentials")
    account.create(limiter, None).list_groups()
    assert account.count("/credentials") == 1
    assert limiter.usage.total.requests == account.requests() - 1 == 1 + assumed


def test_calls_are_timed_under_upstreams_names(account, provider, limiter):
    account.add_group()
    account.denied.add("DescribeInstanceTypes")
    account.errors["DescribeAutoScalingGroups"] = [(400, "Throttling")]
    [group] = provider.list_groups().groups
    limiter.gate.close()
    with pytest.raises(Unavailable, match="does not lead"):
        provider.raise_target(group, 1)
    counts = {
        (sample.labels["endpoint"], sample.labels["status"]): sample.value
        for metric in limiter.registry.collect()
        for sample in metric.samples
        if sample.name == "cluster_autoscaler_aws_request_duration_seconds_count"
    }
    assert counts == {
        ("DescribeAutoScalingGroupsPages", "Throttling"): 1,
        ("DescribeAutoScalingGroupsPages", "success"): 1,
        ("DescribeLaunchTemplateVersions", "success"): 1,
        ("DescribeInstanceTypes", "AccessDenied"): 1,
    }


def test_missing_credentials_are_named_and_looked_for_again(account, limiter, keyless):
    provider = account.create(limiter, None)
    with pytest.raises(Unavailable, match="no AWS credentials"):
        provider.list_groups()
    keyless.setenv("AWS_ACCESS_KEY_ID", "simulated")
    keyless.setenv("AWS_SECRET_ACCESS_KEY", "simulated")
    assert provider.list_groups().groups == []


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("AWS_REGION", "", "AWS_REGION"), ("AWS_PROFILE", "no", "profile"), ("AWS_CA_BUNDLE", "none.pem", "none.pem")],
)
def test_a_bad_environment_stops_the_start(account, limiter, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(BadConfig, match=cause):
        account.create(limiter, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_service_override_redirects_its_calls(account, limiter, monkeypatch, tmp_path, encoding):
    monkeypatch.setenv("AWS_ENDPOINT_URL", account.moto.url)
    (path := tmp_path / "aws.ini").write_text(OVERRIDE.format(url=account.url), encoding, newline="\r\n")
    account.create(limiter, None, cloud_config=str(path)).list_groups()
    assert account.requests() == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("address: x", "not an INI file"),
        ('[ServiceOverride "1"]\nService = ec2', "lacks Region, URL, SigningRegion"),
        (OVERRIDE.format(url="localhost"), "not like https://HOST"),
    ],
)
def test_a_bad_cloud_config_is_named_in_one_line(account, limiter, tmp_path, text, cause):
    (path := tmp_path / "aws.ini").write_text(text)
    with pytest.raises(BadConfig, match=cause) as caught:
        account.create(limiter, None, cloud_config=str(path))
    assert "\n" not in str(caught.value)
