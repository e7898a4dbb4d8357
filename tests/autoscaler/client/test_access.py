import base64
import json
import socket
import ssl
import subprocess
import sys
import threading

import pytest
import yaml

from api.sandbox.certificates import write_certificate
from autoscaler.client.access import Credentials
from autoscaler.client.api import ApiClient
from autoscaler.client.errors import BadCredentials, NotSent
from autoscaler.client.limiter import Limiter, Priority
from tests.autoscaler.client.servers import Server


def kubeconfig(folder, server, user, encoding="utf-8", **cluster):
    document = {
        "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "u", "user": user}],
    }
    (folder / "config").write_text(yaml.safe_dump(document), encoding, newline="\r\n")
    return str(folder / "config")


def only(token):
    return lambda call: call.answer(200 if call.headers["Authorization"] == f"Bearer {token}" else 401, b"welcome")


def greeting(client):
    return client.request("GET", "/x", Priority.ACTION, retry=True)


@pytest.fixture
def tls(tmp_path):
    write_certificate(tmp_path / "ca.crt", tmp_path / "key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.crt", tmp_path / "key")
    return context


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_rewritten_kubeconfig_is_read_after_a_401(tmp_path, encoding):
    with Server(only("old")) as first, Server(only("new")) as second:
        client = ApiClient.connect(Limiter(), kubeconfig(tmp_path, first.url, {"token": "old"}, encoding))
        assert greeting(client) == b"welcome"
        first.respond = only("none")
        kubeconfig(tmp_path, f"{second.url}/prefix/", {"token": "new"}, encoding)
        assert greeting(client) == b"welcome"
        assert [path for _, path, _ in second.seen] == ["/prefix/x"]


def test_a_half_written_kubeconfig_leaves_the_last_good_one_in_use(tmp_path):
    credentials = Credentials.find(kubeconfig(tmp_path, "https://127.0.0.1:1", {"token": "good"}))
    (tmp_path / "config").write_text("clusters: [")
    credentials.invalidate(refused=True)
    assert credentials.current().headers == (("Authorization", "Bearer good"),)


def test_a_token_file_is_found_beside_the_kubeconfig_and_followed(tmp_path):
    with Server(only("new")) as server:
        (tmp_path / "token").write_text("old\n")
        client = ApiClient.connect(Limiter(), kubeconfig(tmp_path, server.url, {"tokenFile": "token"}))
        (tmp_path / "token").write_text("new\r\n")
        assert greeting(client) == b"welcome"


def test_in_a_pod_the_service_account_is_used_and_followed(tmp_path, tls, monkeypatch):
    with Server(only("new"), tls) as server:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
        (tmp_path / "token").write_text("old")
        client = ApiClient(Limiter(), Credentials.find(account=tmp_path))
        (tmp_path / "token").write_text("new")
        assert greeting(client) == b"welcome"


def test_an_ambient_kubeconfig_is_not_used_unless_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path, "https://127.0.0.1:1", {"token": "t"}))
    with pytest.raises(BadCredentials, match="give --kubeconfig"):
        Credentials.find()


def test_a_client_certificate_in_the_kubeconfig_is_presented(tmp_path, tls):
    presented = []
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(tmp_path / "ca.crt")
    certificate, key = (base64.b64encode((tmp_path / name).read_bytes()).decode() for name in ("ca.crt", "key"))
    user = {"client-certificate-data": certificate, "client-key-data": key}
    with Server(lambda call: (presented.append(call.connection.getpeercert()), call.answer(200)), tls) as server:
        path = kubeconfig(tmp_path, server.url, user, **{"certificate-authority-data": certificate})
        greeting(ApiClient.connect(Limiter(), path))
    assert presented[0]["subject"]


@pytest.mark.parametrize(
    "cluster",
    [{}, {"insecure-skip-tls-verify": "no"}, {"certificate-authority": "ca.crt", "tls-server-name": "other.example"}],
)
def test_a_server_that_cannot_prove_who_it_is_gets_no_token(tmp_path, tls, cluster):
    with Server(tls=tls) as server, pytest.raises(NotSent, match="certificate verify failed"):
        client = ApiClient.connect(Limiter(), kubeconfig(tmp_path, server.url, {"token": "t"}, **cluster))
        client.request("GET", "/x", Priority.ACTION, retry=False)
    assert not server.seen


@pytest.mark.parametrize("named_in", ["kubeconfig", "environment"])
def test_a_proxy_carries_a_tunnel(tmp_path, tls, monkeypatch, named_in):
    asked = []

    def pump(source, sink):
        while data := source.recv(65536):
            sink.sendall(data)

    def tunnel():
        near, far = listener.accept()[0], socket.create_connection(server.server_address)
        asked.append(near.recv(65536))
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=pump, args=(far, near), daemon=True).start()
        pump(near, far)

    with Server(only("t"), tls) as server, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, daemon=True).start()
        proxy = f"http://ann:p%40ss@127.0.0.1:{listener.getsockname()[1]}"
        cluster = {"certificate-authority": "ca.crt", "tls-server-name": "127.0.0.1"}
        if named_in == "kubeconfig":
            cluster["proxy-url"] = proxy
            monkeypatch.setenv("HTTPS_PROXY", "ftp://unused")
            monkeypatch.setenv("NO_PROXY", "*")
        else:
            monkeypatch.setenv("HTTPS_PROXY", proxy)
            monkeypatch.setenv("NO_PROXY", "other.invalid")
        # Only the proxy knows where this name leads.
        client = ApiClient.connect(Limiter(), kubeconfig(tmp_path, "https://api.invalid", {"token": "t"}, **cluster))
        assert greeting(client) == b"welcome"
    assert asked[0].startswith(b"CONNECT api.invalid:443 ")
    assert b"Basic " + base64.b64encode(b"ann:p@ss") in asked[0]


def test_a_credential_plugin_runs_again_only_after_a_401(tmp_path):
    version = "client.authentication.k8s.io/v1"

    def issue(token):
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        (tmp_path / "issued").write_text(json.dumps(answer))

    issue("old")
    user = {"exec": {"apiVersion": version, "command": "cat", "args": [str(tmp_path / "issued")]}}
    with Server(only("new")) as server:
        credentials = Credentials.find(kubeconfig(tmp_path, server.url, user))
        issue("new")
        credentials.invalidate(refused=False)
        assert credentials.current().headers == (("Authorization", "Bearer old"),)
        assert greeting(ApiClient(Limiter(), credentials)) == b"welcome"


@pytest.mark.parametrize(
    ("server", "user", "cause"),
    [
        ("ftp://127.0.0.1", {}, "is not a URL"),
        ("https://127.0.0.1:port", {}, "port"),
        ("https://127.0.0.1:1", {"token": "secret\nX-Other: 1"}, "line break"),
        ("https://127.0.0.1:1", {"tokenFile": "nowhere"}, "nowhere"),
        ("https://127.0.0.1:1", {"client-certificate-data": "c2VjcmV0"}, "certificate or key"),
        ("https://127.0.0.1:1", {"exec": {"apiVersion": "v1", "command": "false"}}, "credential plugin"),
        ("https://127.0.0.1:1", {"token": ["secret"]}, "token"),
    ],
)
def test_a_bad_kubeconfig_gets_one_line_without_its_secrets(tmp_path, server, user, cause):
    with pytest.raises(BadCredentials, match=cause) as error:
        ApiClient.connect(Limiter(), kubeconfig(tmp_path, server, user))
    assert "\n" not in str(error.value)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Config", "current-context"),
        ("{current-context: a, contexts: [{name: b}]}", "name a"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: c}}], clusters: 3}", "config: "),
        (
            "{current-context: a, contexts: [{name: a, context: {cluster: c, user: lost}}], users: [{name: u}],"
            " clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]}",
            "name lost",
        ),
    ],
)
def test_a_kubeconfig_that_lacks_a_part_is_refused(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(BadCredentials, match=cause):
        Credentials.find(str(tmp_path / "config"))


def test_a_failed_credential_plugin_is_quoted_in_the_error_and_not_logged_beside_it(tmp_path, caplog):
    user = {"exec": {"apiVersion": "v1", "command": "sh", "args": ["-c", "echo log in first >&2; exit 3"]}}
    with pytest.raises(BadCredentials, match="log in first"):
        Credentials.find(kubeconfig(tmp_path, "https://127.0.0.1:1", user))
    assert not caplog.records


def test_impersonation_is_sent_and_loopback_is_reached_without_a_proxy(tmp_path, monkeypatch):
    with Server() as server, Server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        greeting(ApiClient.connect(Limiter(), kubeconfig(tmp_path, server.url, {"as": "ann", "as-groups": ["a", "b"]})))
    ((_, _, headers),) = server.seen
    assert (headers["Impersonate-User"], headers.get_all("Impersonate-Group"), proxy.seen) == ("ann", ["a", "b"], [])


def test_the_check_of_the_server_can_be_turned_off_with_one_warning(tmp_path, tls, recwarn):
    with Server(only("t"), tls) as server:
        path = kubeconfig(tmp_path, server.url, {"token": "t"}, **{"insecure-skip-tls-verify": True})
        client = ApiClient.connect(Limiter(), path)
        assert [greeting(client) for _ in range(3)] == [b"welcome"] * 3
    assert sum("Unverified" in str(warning.message) for warning in recwarn) == 1


def test_no_generated_model_is_imported_and_no_key_stays_in_a_file(tmp_path, tls):
    program = """
import os, sys
from autoscaler.client.api import ApiClient, Credentials, Limiter
opened = set()
sys.addaudithook(lambda event, args: event == "open" and "w" in (args[1] or "") and opened.add(str(args[0])))
credentials = Credentials.find(sys.argv[1])
ApiClient(Limiter(), credentials)
assert opened and not list(filter(os.path.exists, opened))
opened.clear()
credentials.invalidate(refused=True)
assert credentials.current() and not opened
assert not [name for name in sys.modules if name.startswith(("kubernetes.client.models.", "kubernetes.client.api."))]
"""
    certificate, key = (base64.b64encode((tmp_path / name).read_bytes()).decode() for name in ("ca.crt", "key"))
    path = kubeconfig(tmp_path, "https://127.0.0.1:1", {"client-certificate-data": certificate, "client-key-data": key})
    subprocess.run([sys.executable, "-B", "-c", program, path], check=True)
