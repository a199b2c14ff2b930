"""Real clusters of etcd on loopback, and the certificates that they want."""

import base64
import json
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from pairs import wait_until

USER = "plait"
# Whatever JSON, a URL, a header, a list or the settings' quotes could trip over.
PASSWORD = '"hush: a\\b,c@d é%s\'"'
ROOT_LOGIN = "--user=root:made-up"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_ports(count):
    holders = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [holder.getsockname()[1] for holder in holders]
    for holder in holders:
        holder.close()
    return ports


def openssl(*words):
    subprocess.run(["openssl", *words], check=True, capture_output=True)


@dataclass
class Identity:
    cert: Path
    key: Path

    @classmethod
    def make(cls, stem, subject, *flags):
        made = cls(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        # The system's configuration adds extensions, which differ between releases.
        config = stem.with_name("empty.cnf")
        config.touch()
        openssl(
            *("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
            *("-config", config, "-subj", subject, "-out", made.cert, "-keyout", made.key, *flags),
        )
        return made

    def sign(self, name, subject="/O=test", address="127.0.0.1"):
        return Identity.make(
            self.cert.with_name(name),
            subject,
            *("-CA", self.cert, "-CAkey", self.key),
            *("-addext", f"subjectAltName=IP:{address}"),
        )


class Certificates:
    def __init__(self, folder):
        authority = "-addext", "basicConstraints=critical,CA:TRUE"
        self.ca = Identity.make(folder / "ca", "/CN=ours", *authority)
        self.other_ca = Identity.make(folder / "other_ca", "/CN=theirs", *authority)
        self.server = self.ca.sign("server")
        self.client = self.ca.sign("client")
        self.named_client = self.ca.sign("named", subject=f"/CN={USER}")
        self.misplaced = self.ca.sign("misplaced", address="127.0.0.9")
        self.stranger = self.other_ca.sign("stranger")


class Member:
    def __init__(self, name, scheme, port, peer_port, metrics_port):
        self.name = name
        self.address = f"127.0.0.1:{port}"
        self.url = f"{scheme}://{self.address}"
        self.peer_url = f"http://127.0.0.1:{peer_port}"
        self.metrics_url = f"http://127.0.0.1:{metrics_port}"
        self.process = None

    def count(self, pattern):
        """The sum of the metrics that match."""
        with DIRECT.open(f"{self.metrics_url}/metrics", timeout=60) as reply:
            values = re.findall(rf"^{pattern}\S* (\S+)$", reply.read().decode(), re.M)
        return sum(map(float, values))

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    """With `certificates` it has TLS, and wants one of each client."""

    def __init__(self, programs, folder, size=1, certificates=None, flags=()):
        self.programs, self.folder = programs, folder
        scheme = "https" if certificates else "http"
        ports = free_ports(3 * size)
        self.members = [Member(f"m{i}", scheme, *ports[i::size]) for i in range(size)]
        self.flags, self.files = list(flags), {}
        if certificates:
            ca, server, client = certificates.ca, certificates.server, certificates.client
            self.flags += [f"--cert-file={server.cert}", f"--key-file={server.key}"]
            self.flags += ["--client-cert-auth", f"--trusted-ca-file={ca.cert}"]
            self.files = {"cacert": ca.cert, "cert": client.cert, "key": client.key}
        for member in self.members:
            self.start(member)

    def start(self, member):
        peers = ",".join(f"{each.name}={each.peer_url}" for each in self.members)
        flags = (
            f"--name={member.name} --initial-cluster={peers}"
            f" --listen-client-urls={member.url} --advertise-client-urls={member.url}"
            f" --listen-peer-urls={member.peer_url} --initial-advertise-peer-urls={member.peer_url}"
            f" --listen-metrics-urls={member.metrics_url} --unsafe-no-fsync --bcrypt-cost=4"
            " --heartbeat-interval=50 --election-timeout=500"
        )
        member.process = subprocess.Popen(
            [self.programs / "etcd", *flags.split(), *self.flags],
            cwd=self.folder,
            env={},
            stderr=subprocess.DEVNULL,
        )

    def etcdctl(self, *words, check=True):
        endpoints = ",".join(member.url for member in self.members)
        files = [f"--{name}={path}" for name, path in self.files.items()]
        command = [self.programs / "etcdctl", f"--endpoints={endpoints}", *files, *words]
        done = subprocess.run(command, env={}, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.returncode == 0

    def wait_until_healthy(self, *words):
        wait_until(lambda: self.etcdctl(*words, "endpoint", "health", check=False))

    def require_passwords(self):
        """The user gets what the manual says that it needs, and no more."""
        self.etcdctl("user", "add", "root:made-up")
        self.etcdctl("user", "add", USER, f"--new-user-password={PASSWORD}")
        self.etcdctl("role", "add", USER)
        self.etcdctl("role", "grant-permission", USER, "readwrite", "/nixl/agents/", "--prefix")
        self.etcdctl("user", "grant-role", USER, USER)
        self.etcdctl("auth", "enable")

    def call(self, path, request, token=""):
        """Without TLS only."""
        url, body = f"{self.members[0].url}/v3/{path}", json.dumps(request).encode()
        headers = {"Authorization": token} if token else {}
        with DIRECT.open(urllib.request.Request(url, body, headers), timeout=60) as reply:
            return json.load(reply)

    def log_in(self):
        return self.call("auth/authenticate", {"name": USER, "password": PASSWORD})["token"]

    def outlast_tokens(self):
        """Returns once a token that is newer than everyone else's has expired. Each is tried only
        once, since using a simple token prolongs it."""
        key = base64.b64encode(b"/nixl/agents/x").decode()
        for token in [self.log_in() for _ in range(60)]:
            try:
                self.call("kv/range", {"key": key}, token)
            except urllib.error.HTTPError as refusal:
                assert refusal.code == 401
                return
            time.sleep(0.25)
        raise AssertionError("no token expired")

    def count(self, pattern):
        living = [member for member in self.members if member.process.poll() is None]
        return sum(member.count(pattern) for member in living)

    def logins(self):
        return self.count(r'grpc_server_started_total\{grpc_method="Authenticate"')

    def watches(self):
        return self.count("etcd_debugging_mvcc_watcher_total")

    def leader(self):
        """Once there is one."""
        while True:
            for member in self.members:
                if member.count("etcd_server_is_leader"):
                    return member
            self.wait_until_healthy(ROOT_LOGIN)

    def settings(self):
        return {
            "etcd": [member.url for member in self.members],
            "etcd_user": USER,
            "etcd_password": PASSWORD,
            **{f"etcd_{name}": path for name, path in self.files.items()},
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.kill()
