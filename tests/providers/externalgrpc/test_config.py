from pathlib import Path

import pytest

from api.sandbox.certificates import write_certificate
from autoscaler.provider import BadConfig, Unavailable
from providers.externalgrpc.config import GrpcConfig, read_config
from tests.rig.waiting import wait_for


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"address": "https://provider"}, "is not HOST:PORT"),
        ({"address": "provider:99999"}, "is not HOST:PORT"),
        ({"grpc_timeout": 5}, "grpc_timeout: '5' is not a duration"),
        ({"grpc_timeout": "0s"}, "grpc_timeout: must be more than 0"),
        ({"crt": "x"}, "unknown field `crt`"),
        ({"key": ""}, "cert needs key and cacert"),
        ({"cacert": "missing.pem"}, "cacert: 'missing.pem' is no readable"),
        ({"key": __file__}, "no readable, unencrypted PEM pair"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(serve, change, cause):
    with pytest.raises(BadConfig, match=cause):
        serve(secure=True).create(**change)


def test_the_file_is_required():
    with pytest.raises(BadConfig, match="needs --cloud-config"):
        read_config("")


def test_a_file_as_windows_saves_it_is_read(tmp_path):
    (tmp_path / "cloud.yaml").write_text("address: '[::1]:8086'\ncert:\n", "utf-16", newline="\r\n")
    config = read_config(str(tmp_path / "cloud.yaml"))
    assert (config.address, config.timeout, config.certificates()) == ("[::1]:8086", 5, ())


@pytest.mark.parametrize("host", ["", "[::ffff:127.0.0.1%1]"])
def test_an_address_may_lack_its_host_or_have_a_zone(server, host):
    server.add_group()
    assert server.create(address=server.config["address"].replace("127.0.0.1", host)).list_groups().groups


def test_an_authority_without_a_certificate_means_plaintext_and_is_reported(server):
    [problem] = server.create(cacert="ca.pem").list_groups().problems
    assert "not encrypted" in problem.message


def test_a_server_of_another_authority_is_not_trusted(serve):
    server = serve(secure=True)
    with pytest.raises(Unavailable):
        server.create(cacert=server.config["cert"]).list_groups()
    assert server.requests() == 0


def test_a_certificate_that_the_server_refuses_can_be_replaced_without_a_restart(serve):
    server = serve(secure=True)
    files = Path(server.config["cert"]), Path(server.config["key"])
    accepted = {path: path.read_bytes() for path in files}
    write_certificate(*files)
    provider = server.create()
    provider.start()
    wait_for(lambda: provider.freshness()[0].error)
    assert server.requests() == 0
    for path, content in accepted.items():
        path.write_bytes(content)
    wait_for(lambda: provider.refresh_within(0) or provider.freshness()[0].synced)


@pytest.mark.parametrize(
    ("address", "proxied"),
    [("provider.example:80", True), ("dns:///a.svc:80", False), (":80", False), ("unix:/run/provider", False)],
)
def test_the_proxy_is_chosen_by_the_variables_that_upstream_reads(monkeypatch, address, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", ".svc")
    assert GrpcConfig(address).proxy == ("http://proxy.example:3128" if proxied else "")
