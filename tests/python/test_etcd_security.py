"""etcd in production: passwords, a private CA, client certificates and three members."""

import http.server
import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import pytest
from etcd_cluster import (
    DIRECT,
    PASSWORD,
    ROOT_LOGIN,
    USER,
    Certificates,
    Cluster,
    free_ports,
    openssl,
)
from pairs import PATIENCE_S, is_invalidated, wait_until

import plait

NOTHING = dict.fromkeys(["etcd_user", "etcd_password", "etcd_cacert", "etcd_cert", "etcd_key"])


@pytest.fixture(autouse=True)
def no_other_clients_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ETCD", "NIXL_ETCD", "SSL_CERT")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def new_cluster(source_dir, tmp_path_factory):
    programs = source_dir / ".deps/etcd/bin"
    if not programs.exists():
        pytest.skip("needs etcd: run tools/setup peers")

    @contextmanager
    def start(passwords=True, **options):
        with Cluster(programs, tmp_path_factory.mktemp("etcd"), **options) as cluster:
            cluster.wait_until_healthy()
            if passwords:
                cluster.require_passwords()
            yield cluster

    return start


@pytest.fixture(scope="module")
def secured(new_cluster, certificates):
    with new_cluster(certificates=certificates) as cluster:
        yield cluster


def agent_of(cluster, name=None, **changes):
    return plait.Agent(name, bind="127.0.0.1:0", **{**cluster.settings(), **changes})


def publish(agent):
    agent.register(b"hello", "text")
    agent.publish(timeout=PATIENCE_S)


def find(agent, name):
    peer = agent.connect(f"name://{name}", timeout=PATIENCE_S)
    received = bytearray(5)
    agent.read(agent.register(received), peer.region("text")).wait(PATIENCE_S)
    assert received == b"hello"
    return peer


def meet_and_part(cluster, **changes):
    with agent_of(cluster, "target", **changes) as target, agent_of(cluster, **changes) as agent:
        publish(target)
        peer = find(agent, "target")
        target.withdraw()
        wait_until(lambda: is_invalidated(peer))


def refusals(cluster, **changes):
    """What publishing and a lookup say. Both give up long before their timeouts."""
    with agent_of(cluster, log="debug", **changes) as agent:
        with pytest.raises(plait.Error) as publishing:
            agent.publish(timeout=PATIENCE_S)
        with pytest.raises(plait.Error) as finding:
            agent.connect("name://target", timeout=PATIENCE_S)
    return publishing.value, finding.value


def assert_refused(cluster, words, kind=plait.AuthError, **changes):
    for error in refusals(cluster, **changes):
        assert type(error) is kind and words in str(error), error
        assert "hush" not in str(error)


@pytest.mark.parametrize("victim", ["leader", "follower"])
def test_a_cluster_of_three_loses_a_member_and_no_peer(new_cluster, certificates, victim):
    with new_cluster(size=3, certificates=certificates) as cluster, ExitStack() as stack:
        leader = cluster.leader()
        cluster.members.sort(key=lambda member: (member is leader) != (victim == "leader"))
        in_use = cluster.members[0]
        stays, leaves, agent = (
            stack.enter_context(agent_of(cluster, name)) for name in ("stays", "leaves", "agent")
        )
        publish(stays)
        publish(leaves)
        staying, leaving = find(agent, "stays"), find(agent, "leaves")
        wait_until(lambda: in_use.count("etcd_debugging_mvcc_watcher_total") == 1)

        in_use.kill()
        leaves.withdraw(timeout=PATIENCE_S)
        wait_until(lambda: is_invalidated(leaving))
        stays.register(b"more", "more")
        stays.publish(timeout=PATIENCE_S)
        staying.refresh(timeout=PATIENCE_S)
        assert staying.region("more").nbytes == 4
        meet_and_part(cluster)
        assert not is_invalidated(staying)


@pytest.mark.parametrize("kind", ["simple", "jwt"])
def test_tokens_that_expire_are_replaced(new_cluster, certificates, kind, tmp_path):
    flag = "--auth-token-ttl=2"
    if kind == "jwt":
        openssl("ec", "-in", certificates.server.key, "-out", tmp_path / "key")
        flag = f"--auth-token=jwt,priv-key={tmp_path}/key,sign-method=ES256,ttl=3s"
    # Using a simple token prolongs it, which so long a lease does not.
    with (
        new_cluster(flags=[flag]) as cluster,
        agent_of(cluster, "target", etcd_lease="10min") as target,
        agent_of(cluster) as agent,
    ):
        publish(target)
        peer = find(agent, "target")
        wait_until(lambda: cluster.watches() == 1)
        cluster.outlast_tokens()
        logins = cluster.logins()
        target.register(b"more", "more")
        target.publish(timeout=PATIENCE_S)
        peer.refresh(timeout=PATIENCE_S)
        assert peer.region("more").nbytes == 4
        assert cluster.logins() >= logins + 2
        target.withdraw()
        wait_until(lambda: is_invalidated(peer))


def test_passwords_are_turned_on_and_etcd_restarts_under_running_agents(new_cluster):
    with (
        new_cluster(passwords=False) as cluster,
        agent_of(cluster, "target", etcd_lease="10min") as target,
        agent_of(cluster) as agent,
    ):
        publish(target)
        peer = find(agent, "target")
        assert cluster.logins() == 0
        cluster.require_passwords()
        target.register(b"more", "more")
        wait_until(lambda: peer.refresh() or len(peer.regions()) == 2)

        # That ends the watch, and its member forgets every token.
        [member] = cluster.members
        member.kill()
        cluster.start(member)
        cluster.wait_until_healthy(ROOT_LOGIN)
        wait_until(lambda: cluster.watches() == 1)
        assert not is_invalidated(peer)
        target.withdraw()
        wait_until(lambda: is_invalidated(peer))


def test_a_token_from_before_a_loss_of_data_is_given_up(new_cluster):
    with new_cluster() as cluster:
        # A simple token holds the index of the log at which it was made.
        for _ in range(40):
            cluster.log_in()
        with agent_of(cluster, "target", etcd_lease="10min", connect_timeout=0.5) as target:
            publish(target)
            [member] = cluster.members
            member.kill()
            shutil.rmtree(cluster.folder / f"{member.name}.etcd")
            cluster.start(member)
            cluster.wait_until_healthy()
            cluster.require_passwords()
            target.publish(timeout=PATIENCE_S)
            with agent_of(cluster) as agent:
                find(agent, "target")


def test_an_agent_logs_in_once_for_all_that_it_does(secured):
    before = secured.logins()
    with agent_of(secured, "target") as agent:
        publish(agent)
        for _ in range(5):
            find(agent, "target")
        assert agent.names() == ["target"]
        wait_until(lambda: secured.watches() == 1)
    assert secured.logins() == before + 1


def test_the_user_may_hold_the_password_and_endpoints_need_no_scheme(secured):
    address = secured.members[0].address
    meet_and_part(secured, etcd=address, etcd_user=f"{USER}:{PASSWORD}", etcd_password=None)


def test_one_file_may_hold_the_certificate_and_its_key(secured, certificates, tmp_path):
    both = tmp_path / "both.pem"
    both.write_text(certificates.client.cert.read_text() + certificates.client.key.read_text())
    meet_and_part(secured, etcd_cert=both, etcd_key=None)


def test_etcdctls_variables_serve_and_settings_win_over_them(secured, monkeypatch):
    for name, value in secured.settings().items():
        if name != "etcd":
            monkeypatch.setenv(name.replace("etcd", "etcdctl").upper(), str(value))
    meet_and_part(secured, **NOTHING)
    assert_refused(secured, "has no password; set PLAIT_ETCD_PASSWORD", etcd_password=None)
    for name in ("USER", "PASSWORD", "CACERT", "CERT", "KEY"):
        monkeypatch.setenv(f"ETCDCTL_{name}", "wrong")
    meet_and_part(secured)


def test_dynamos_and_openssls_variables_serve(secured, certificates, monkeypatch):
    monkeypatch.setenv("ETCD_AUTH_USERNAME", USER)
    monkeypatch.setenv("ETCD_AUTH_PASSWORD", PASSWORD + "\n")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca.cert))
    meet_and_part(secured, etcd_user=None, etcd_password=None, etcd_cacert=None)


def test_a_wrong_login_is_named_and_never_quoted(secured, monkeypatch, capfd):
    assert_refused(secured, "set PLAIT_ETCD_USER", etcd_user=None, etcd_password=None)
    assert_refused(secured, "refuses the user name or the password", etcd_password="hush")
    assert_refused(secured, "refuses the user name or the password", etcd_user="plait:hush")
    assert_refused(secured, "has no user name", plait.InvalidError, etcd_user=None)
    monkeypatch.setenv("PLAIT_ETCD_PASSWORD", "hush\udcff")
    assert_refused(secured, "UTF-8", etcd_password=None)
    monkeypatch.setenv("NIXL_ETCD_NAMESPACE", "/elsewhere")
    assert_refused(secured, "needs a role with readwrite")
    assert "hush" not in "".join(capfd.readouterr())


def test_a_watch_that_is_refused_is_logged_once_and_tried_again(secured, capfd):
    def grant(*words):
        secured.etcdctl(ROOT_LOGIN, "role", "grant-permission", "narrow", "read", *words)

    secured.etcdctl(ROOT_LOGIN, "user", "add", "narrow:hush")
    secured.etcdctl(ROOT_LOGIN, "role", "add", "narrow")
    secured.etcdctl(ROOT_LOGIN, "user", "grant-role", "narrow", "narrow")
    grant("/nixl/agents//target/metadata")
    narrow = {"etcd_user": "narrow", "etcd_password": "hush", "etcd_lease": 2}
    with agent_of(secured, "target") as target, agent_of(secured, **narrow) as agent:
        publish(target)
        peer = find(agent, "target")
        logins = secured.logins()
        wait_until(lambda: secured.logins() >= logins + 3)
        grant("/nixl/agents/", "--prefix")
        target.withdraw()
        wait_until(lambda: is_invalidated(peer))
    assert capfd.readouterr().err.count("it refuses the watch; the user of") == 1


def test_a_wrong_certificate_is_named(secured, certificates, tmp_path):
    def files(identity):
        return {"etcd_cert": identity.cert, "etcd_key": identity.key}

    locked = tmp_path / "locked.key"
    openssl("pkey", "-in", certificates.client.key, "-aes128", "-passout", "pass:x", "-out", locked)
    assert_refused(secured, "a CA in PLAIT_ETCD_CACERT", etcd_cacert=None)
    assert_refused(secured, "a CA in PLAIT_ETCD_CACERT", etcd_cacert=certificates.other_ca.cert)
    assert_refused(secured, "must name a PEM file", etcd_cacert=__file__)
    assert_refused(secured, "set PLAIT_ETCD_CERT", etcd_cert=None, etcd_key=None)
    assert_refused(secured, "refuses the client certificate", **files(certificates.stranger))
    assert_refused(secured, "Common Name", **files(certificates.named_client))
    assert_refused(secured, "must match", etcd_key=certificates.stranger.key)
    assert_refused(secured, "no passphrase", etcd_key=locked)


def test_a_file_that_cannot_be_read_is_named_by_its_variable(secured, tmp_path):
    invalid = plait.InvalidError
    assert_refused(secured, "PLAIT_ETCD_CACERT names", invalid, etcd_cacert=tmp_path / "none")
    assert_refused(secured, "PLAIT_ETCD_CERT must name a regular", invalid, etcd_cert=tmp_path)
    assert_refused(secured, "PLAIT_ETCD_KEY names", invalid, etcd_key="-----BEGIN hush")
    assert_refused(secured, "set PLAIT_ETCD_CERT", invalid, etcd_cert=None)


def test_renewed_files_are_read_without_a_restart(secured, certificates, tmp_path):
    right = secured.files
    wrong = {
        "cacert": certificates.other_ca.cert,
        "cert": certificates.stranger.cert,
        "key": certificates.stranger.key,
    }
    paths = {f"etcd_{name}": shutil.copy(wrong[name], tmp_path / name) for name in wrong}
    with agent_of(secured, "target", **paths) as agent:
        for words, names in (("its certificate", ["cacert"]), ("refuses", ["cert", "key"])):
            with pytest.raises(plait.AuthError, match=words):
                agent.publish(timeout=PATIENCE_S)
            for name in names:
                shutil.copy(right[name], tmp_path / name)
        publish(agent)
        find(agent, "target")


def test_http_to_a_port_with_tls_suggests_https(secured):
    agent = agent_of(secured, etcd=f"http://{secured.members[0].address}")
    with agent, pytest.raises(plait.Error, match="write https://"):
        agent.publish(timeout=2)


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_an_endpoint_without_tls_gets_no_password_beside_one_with(scheme):
    asked = []

    def answer(path, body):
        asked.append(body)
        return {"code": 16, "message": "who?"}

    with stand_in(answer) as url:
        endpoints = [f"https://127.0.0.1:{free_ports(1)[0]}", url.replace("http://", scheme)]
        agent = plait.Agent(bind="127.0.0.1:0", etcd=endpoints, etcd_user="root:hush")
        with agent, pytest.raises(plait.InvalidError, match="write https:// before each"):
            agent.names(timeout=PATIENCE_S)
    assert not asked


@contextmanager
def stand_in(answer=None, context=None):
    """A server in etcd's place. `answer` maps a request's path and body to the reply."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer(self.path, body)).encode())

        def log_message(self, *_):
            pass

    class Server(http.server.HTTPServer):
        def finish_request(self, request, address):
            if not context:
                return super().finish_request(request, address)
            # A close with the request unread would reset the connection, and lose the alert.
            with request.dup() as kept:
                try:
                    context.wrap_socket(request, server_side=True).close()
                except OSError:
                    kept.shutdown(socket.SHUT_WR)
                    while kept.recv(4096):
                        pass

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serving(identity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(identity.cert, identity.key)
    return context


def test_a_member_with_a_wrong_certificate_is_passed_over(secured, certificates):
    dead = f"https://127.0.0.1:{free_ports(1)[0]}"
    with stand_in(context=serving(certificates.misplaced)) as url:
        meet_and_part(secured, etcd=[url, dead, secured.members[0].url])
        assert_refused(secured, "must name this host", etcd=[dead, url, dead])


def test_tls_1_3_refuses_after_its_handshake_and_that_is_named_too(secured, certificates):
    context = serving(certificates.server)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(certificates.ca.cert)
    with stand_in(context=context) as url:
        assert_refused(secured, "set PLAIT_ETCD_CERT", etcd=url, etcd_cert=None, etcd_key=None)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (lambda body: {"code": 8, "message": body}, "cannot check a password"),
        (lambda _: {"header": {}, "token": "a\r\nHost: b"}, "no valid token"),
        (lambda _: {"header": {}, "token": "a" * 4096}, "over 4095 bytes"),
    ],
    ids=["echo", "line end", "long"],
)
def test_a_bad_answer_to_a_login_is_refused(secured, reply, words):
    def answer(path, body):
        return reply(body) if path.endswith("authenticate") else {"code": 16, "message": "who?"}

    with stand_in(answer) as url:
        for error in refusals(secured, etcd=url):
            assert words in str(error) and "hush" not in str(error)


def test_the_password_is_in_no_log_metric_or_report(secured, plait_bin, capfd):
    [port] = free_ports(1)
    with agent_of(secured, "target", log="debug", metrics=port) as agent:
        publish(agent)
        find(agent, "target")
        for page in ("metrics", "metrics.json"):
            with DIRECT.open(f"http://127.0.0.1:{port}/{page}", timeout=PATIENCE_S) as reply:
                assert b"hush" not in reply.read()
        assert b"hush" not in agent.metadata() and "hush" not in repr(agent)
    variables = {
        "PLAIT_ETCD": secured.members[0].url,
        "PLAIT_ETCD_USER": "plait:hush",
        "PLAIT_ETCD_PASWORD": "hush",
        "PLAIT_ETCD_CERT": "-----BEGIN hush",
        "PLAIT_LOG": "debug",
    }
    subprocess.run([plait_bin, "doctor"], env={**os.environ, **variables})
    printed = "".join(capfd.readouterr())
    assert "PLAIT_ETCD_CERT names" in printed and "PLAIT_ETCD_PASSWORD" in printed
    assert "hush" not in printed


@pytest.mark.parametrize("name", ["etcd_password", "secret"])
def test_a_keyword_that_is_not_utf_8_is_refused_without_being_shown(name):
    with pytest.raises(plait.InvalidError, match=f"{name} is not text") as refusal:
        plait.Agent(**{name: "hush\udcff"})
    assert "hush" not in repr(refusal.value) and refusal.value.__context__ is None
