import contextlib

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from api.cli.checks import find_fault
from api.cli.flag_values import format_value
from api.cli.options import KINDS, flag_name, resolve, variable_name
from autoscaler.model.eviction_limit import EvictionLimit
from autoscaler.settings import FLAGS, Settings, ValueType
from tests.api.cli.parsing import parse


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {}),
        ("--scan-interval 1h30m", {"scan_interval": 5400}),
        ("--scan_interval=1.5s", {"scan_interval": 1.5}),
        ("--scale-down-unneeded-time=0", {"scale_down_unneeded_time": 0}),
        ("--expendable-pods-priority-cutoff -5", {"expendable_pods_priority_cutoff": -5}),
        ("--max-nodes-total=0x10 --min-replica-count=010", {"max_nodes_total": 16, "min_replica_count": 8}),
        ("--max-nodes-total=1 --max-nodes-total=2", {"max_nodes_total": 2}),
        ("--dry-run --leader-elect=F", {"dry_run": True, "leader_elect": False}),
        ("--consolidate false", {"consolidate": True}),
        ("-v=4", {"v": 4}),
        ("-v 4", {"v": 4}),
        ("-v4", {"v": 4}),
        ("--v 4 --logtostderr=true --stderrthreshold=info", {"v": 4, "stderrthreshold": 0}),
        ("--dry-run -- --consolidate --nonsense", {"dry_run": True}),
        ("--cloud-config --dry-run", {"cloud_config": "--dry-run"}),
        ("--cloud-config --", {"cloud_config": "--"}),
        ("--cloud-config= --dry-run", {"dry_run": True}),
        ("--nodes=1:2:a_b,c=d --nodes 0:1:e", {"nodes": ("1:2:a_b,c=d", "0:1:e")}),
        ("--bypassed-scheduler-names=a,b --bypassed-scheduler-names=c", {"bypassed_scheduler_names": ("a", "b", "c")}),
        ("--expander=price --expander=priority,random", {"expander": ("priority", "random")}),
        ("--cores-total=4:400 --memory-total=0:64", {"cores_total": (4, 400), "memory_total": (0, 64)}),
        ("--gpu-total=l4:0:8 --gpu-total=a100:1:2", {"gpu_total": (("l4", 0, 8), ("a100", 1, 2))}),
        ("--drain-priority-config=1000:120,-5:30", {"drain_priority_config": ((1000, 120), (-5, 30))}),
        ("--max-evictions-per-workload=20%", {"max_evictions_per_workload": EvictionLimit(20, percent=True)}),
        ("--kube-client-qps=5 --kube-client-burst=7", {"kube_api_qps": 5, "kube_api_burst": 7}),
        ("--kube-api-qps=5 --kube-client-qps=6", {"kube_api_qps": 6}),
        ("--kube-client-qps=6 --kube-api-qps=5", {"kube_api_qps": 5}),
        ("--kube-api-qps=0 --kube-api-burst=0", {"kube_api_qps": 0, "kube_api_burst": 0}),
        ("--kube-api-qps=1 --kube-api-burst=1", {"kube_api_qps": 1, "kube_api_burst": 1}),
        ("--kube-api-qps=0.75", {"kube_api_qps": 0.75}),
        ("--kube-api-qps=0.1 --dry-run", {"kube_api_qps": 0.1, "dry_run": True}),
        ("--cluster-api-qps=0.1", {"cluster_api_qps": 0.1}),
        ("--kube-api-qps=0.1 --leader-elect=false", {"kube_api_qps": 0.1, "leader_elect": False}),
        ("--ignore-taint=a --startup-taint=b", {"startup_taint": ("a", "b")}),
        ("--max-empty-bulk-delete=4", {"max_scale_down_parallelism": 4}),
        ("--max-scale-down-parallelism=3 --max-empty-bulk-delete=4", {"max_scale_down_parallelism": 3}),
        ("--capacity-quotas-enabled=false --grpc-expander-url= --estimator=binpacking", {}),
    ],
)
def test_flags_are_read_as_upstream_reads_them(line, expected):
    assert parse(*line.split())[0] == Settings(**expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--kube-api-qsp=3", "unknown flag --kube-api-qsp; did you mean --kube-api-qps?"),
        ("--scan-int=3s", "unknown flag --scan-int"),
        ("-logtostderr", "unknown flag -logtostderr; did you mean --logtostderr?"),
        ("--scan-interval", "--scan-interval needs a value"),
        ("--scan-interval=10", "--scan-interval: '10' is not a duration"),
        ("--scan-interval=1w --scan-interval=1s", "--scan-interval: '1w' is not a duration"),
        ("--scan-interval=0", "--scan-interval=0s must be more than 0"),
        ("--scale-down-unneeded-time=-1s", "--scale-down-unneeded-time=-1s must not be negative"),
        ("--dry-run=yes", "--dry-run: 'yes' is not true or false"),
        ("--dry-run=", "--dry-run: '' is not true or false"),
        ("--max-nodes-total=1.5", "--max-nodes-total: '1.5' is not a whole number"),
        ("--max-nodes-total=9223372036854775808", "is not a whole number"),
        ("--max-nodes-total=-1", "--max-nodes-total=-1 must not be negative"),
        ("--kube-api-qps=nan", "--kube-api-qps: 'nan' is not a number"),
        ("--kube-api-qps=1e999", "--kube-api-qps=inf must be a finite number"),
        ("--kube-api-qps=5 --kube-client-burst=0", "--kube-client-burst=0 must be at least 1"),
        ("--kube-api-qps=0.7", "--kube-api-qps=0.7 is too low to keep the Lease: it must be at least 0.75"),
        ("--cluster-api-burst=5", "--cluster-api-burst=5 needs --cluster-api-qps"),
        ("--cluster-api-qps=5 --cluster-api-burst=0", "--cluster-api-burst=0 must be at least 1"),
        ("--scale-down-utilization-threshold=50", "--scale-down-utilization-threshold=50 must be from 0 to 1"),
        ("--max-total-unready-percentage=101", "must be from 0 to 100"),
        ("--cores-total=8:4", "--cores-total=8:4 needs 0 <= MIN <= MAX"),
        ("--memory-total=0:64Gi", "--memory-total: '0:64Gi' is not MIN:MAX"),
        ("--gpu-total=:0:4", "needs a TYPE"),
        ("--gpu-total=a:0:4 --gpu-total=a:0:5", "names a type twice"),
        ("--expander=grpc", "--expander=grpc must be one or more of cheapest"),
        ("--expander=", "must be one or more of"),
        ("--expander=random,price", "random only last"),
        ("--expander=price,price", "names an expander twice"),
        ("--drain-priority-config=1:5,1:6", "names a priority twice"),
        ("--drain-priority-config=1:-5", "negative seconds"),
        ("--drain-priority-config=1:5 --max-graceful-termination-sec=9", "excludes --max-graceful-termination-sec"),
        ("--balancing-label=a --balancing-ignore-label=b", "excludes --balancing-ignore-label"),
        ("--max-evictions-per-workload=150%", "--max-evictions-per-workload: '150%' is not a count"),
        ("--node-group-auto-discovery=", "--node-group-auto-discovery= must not be empty"),
        ("--leader-elect-lease-duration=10s", "--leader-elect-renew-deadline=10s must be shorter than"),
        ("--leader-elect-retry-period=10s", "--leader-elect-retry-period=10s must be shorter than"),
        ("--leader-elect-resource-lock=configmaps", "cannot be honoured: the lock is always a Lease"),
        ("--address=8085", "--address=8085 must be like :8085"),
        ("--address=:70000", "--address=:70000 must be like"),
        ("--namespace=a/b", "--namespace=a/b is not a namespace name"),
        ("--status-config-map-name=../x", "is not an object name"),
        ("--logging-format=xml", "must be text or json"),
        ("--profiling=maybe", "--profiling: 'maybe' is not true or false"),
        ("--capacity-quotas-enabled", "--capacity-quotas-enabled cannot be honoured: CapacityQuota"),
        ("--scheduler-config-file=x", "--scheduler-config-file cannot be honoured"),
        ("--estimator=other", "--estimator cannot be honoured"),
    ],
)
def test_a_bad_flag_is_named_with_its_fault(line, message):
    with pytest.raises(click.UsageError) as caught:
        parse(*line.split())
    assert message in caught.value.format_message()


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ({}, {"KUBE_API_QPS": "5\n"}, {"kube_api_qps": 5}),
        ({}, {"KUBE_CLIENT_QPS": "5"}, {"kube_api_qps": 5}),
        ({}, {"KUBE_CLIENT_QPS": "5", "KUBE_API_QPS": "5.0"}, {"kube_api_qps": 5}),
        ({"kube-client-qps": "7"}, {"KUBE_API_QPS": "5"}, {"kube_api_qps": 7}),
        ({"kube-api-qps": "7"}, {"KUBE_CLIENT_QPS": "5"}, {"kube_api_qps": 7}),
        ({"max-empty-bulk-delete": "7"}, {"MAX_SCALE_DOWN_PARALLELISM": "5"}, {"max_scale_down_parallelism": 7}),
        ({"dry-run": "false"}, {"DRY_RUN": "true"}, {}),
        ({}, {"STARTUP_TAINT": "a b", "IGNORE_TAINT": "c"}, {"startup_taint": ("a", "b", "c")}),
        ({"ignore-taint": "c"}, {"STARTUP_TAINT": "a b"}, {"startup_taint": ("c",)}),
        ({}, {"CLOUD_CONFIG": "/my files/a", "NAMESPACE": ""}, {"cloud_config": "/my files/a"}),
        ({}, dict.fromkeys(("PORT", "SERVICE_HOST", "SERVICE_PORT_HTTP", "PORT_8085_TCP_ADDR", "V_PORT"), "x"), {}),
    ],
)
def test_variables_count_where_no_flag_does(flags, variables, expected):
    environ = {f"NODETIDE_{name}": text for name, text in variables.items()}
    assert resolve(list(flags.items()), environ) == (Settings(**expected), [])


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({"NODETIDE_SCAN_INTERVAL": "soon"}, "NODETIDE_SCAN_INTERVAL: 'soon' is not a duration"),
        ({"NODETIDE_MAX_NODES_TOTAL": "-1"}, "NODETIDE_MAX_NODES_TOTAL=-1 must not be negative"),
        ({"NODETIDE_DRYRUN": "true"}, "unknown variable NODETIDE_DRYRUN; did you mean NODETIDE_DRY_RUN"),
        ({"NODETIDE_KUBE_API_QPS": "1", "NODETIDE_KUBE_CLIENT_QPS": "2"}, "are one setting, and disagree"),
        ({"NODETIDE_GRPC_EXPANDER_URL": "x"}, "NODETIDE_GRPC_EXPANDER_URL cannot be honoured"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, environ, message):
    for name, text in environ.items():
        monkeypatch.setenv(name, text)
    with pytest.raises(click.UsageError, match=message):
        parse()


def test_what_is_ignored_is_named_once(monkeypatch):
    monkeypatch.setenv("NODETIDE_RELEASE", "blue")
    found, warnings = parse(
        "--regional", "--regional", "--cluster-name=a", "--enable-dynamic-resource-allocation=false"
    )
    assert found == Settings()
    for name in ("--regional", "--cluster-name", "--enable-dynamic-resource-allocation", "NODETIDE_RELEASE"):
        assert " ".join(warnings).count(name) == 1


def test_a_boolean_with_its_value_after_a_space_gets_a_warning():
    (warning,) = parse("--scale-down-enabled", "false")[1]
    assert "--name=false, and alone means true" in warning


def test_a_tilde_that_the_shell_left_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    assert parse("--kubeconfig=~/.kube/config")[0].kubeconfig == "/home/me/.kube/config"


def test_every_default_reads_back_as_it_is_shown():
    shown = {flag_name(field): format_value(flag.kind, getattr(Settings, field)) for field, flag in FLAGS.items()}
    assert parse(*(f"--{name}={text}" for name, text in shown.items() if text)) == (Settings(), [])


@pytest.mark.parametrize(("address", "split"), [(":1", ("", 1)), ("[::1]:2", ("::1", 2)), ("a.b:0", ("a.b", 0))])
def test_an_address_is_a_host_and_a_port(address, split):
    assert parse(f"--address={address}")[0].listen_address == split


@pytest.mark.parametrize(
    ("text", "replicas", "allowed"), [("3", 1, 3), ("0", 9, 0), ("25%", 11, 2), ("10%", 3, 1), ("0%", 50, 0)]
)
def test_a_percentage_rounds_down_but_not_to_nothing(text, replicas, allowed):
    assert EvictionLimit.parse(text).of(replicas) == allowed


names = st.sampled_from(sorted(KINDS))
texts = st.one_of(
    st.sampled_from(["", "0", "1", "-1", "true", "5s", "1:2", "a:1:2", "5%", "1e400", "9" * 5000, "--", "\udc80"]),
    st.text("0123456789:,.-+%smhex_", max_size=8),
    st.text(max_size=8),
)
words = st.one_of(st.builds("--{}={}".format, names, texts), names.map("--{}".format), texts.map("-{}".format), texts)


@settings(max_examples=600)
@given(st.lists(words, max_size=4))
def test_any_command_line_gives_sound_settings_or_a_short_usage_error(line):
    try:
        found, _ = parse(*line)
    except click.UsageError as error:
        assert 0 < len(error.format_message()) < 1200
    except click.exceptions.Exit:
        assert "-h" in line
    else:
        assert find_fault(found) is None


@settings(max_examples=300)
@given(names, texts.filter(lambda text: text.split() == [text]))
def test_every_way_to_give_a_value_means_the_same(name, text):
    def outcome(read):
        with contextlib.suppress(click.UsageError):
            return read()[0]

    expected = outcome(lambda: parse(f"--{name}={text}"))
    assert outcome(lambda: parse(f"--{name.replace('-', '_')}={text}")) == expected
    assert outcome(lambda: resolve([], {variable_name(name): text})) == expected
    if KINDS[name] is not ValueType.BOOL:
        assert outcome(lambda: parse(f"--{name}", text)) == expected
