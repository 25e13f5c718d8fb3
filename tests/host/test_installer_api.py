"""The installer's calls of the API, against a mock for what the test cluster can't show."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ocishim.errors import Refusal
from ocishim.kubernetes.api import Api
from ocishim.kubernetes.cluster import Cluster

from ..support.bed import run
from ..support.parts import free_port


class Server(BaseHTTPRequestHandler):
    def answer(self):
        status, reply = 200, {"metadata": {}}
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        if "forbidden" in self.path:
            status, reply = 403, {"message": "the policy says\nno"}
        elif "status" in self.path:
            status, reply = int(self.path[-3:]), {"message": "not now"}
        elif "busy" in self.path and (left := next(self.server.refusals, 0)):
            status = 429
        self.send_response(status)
        if "busy" in self.path:
            self.send_header("Retry-After", str(left))
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_PATCH = answer


def certificate(folder, name, *args):
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    run("openssl", "req", "-x509", "-config", "/dev/null", *key, *files, f"-subj=/CN={name}", *args)


@pytest.fixture
def connect(tmp_path, monkeypatch):
    """Its CA has no keyUsage, and TLS is as strict as in Python 3.13."""
    certificate(tmp_path, "ca", "-addext", "basicConstraints=critical,CA:TRUE")
    signer = ["-CA", tmp_path / "ca.crt", "-CAkey", tmp_path / "ca.key"]
    certificate(tmp_path, "server", *signer, "-addext", "subjectAltName=IP:127.0.0.1")
    (tmp_path / "token").write_text("secret\n")

    def strict(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    # As many nodes have it. Nothing listens there, and urllib knows no CIDR.
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "127.0.0.0/8")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    with HTTPServer(("127.0.0.1", 0), Server) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.refusals = iter([3, 600])
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def connect(node, host="127.0.0.1"):
            place = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": server.server_port}
            return Cluster(Api(tmp_path, place), node, "ocishim")

        yield connect
        server.shutdown()


def test_an_old_ca_is_taken_but_the_name_and_the_chain_are_checked(connect, tmp_path):
    connect("a").check_access()
    with pytest.raises(Refusal, match="Hostname mismatch"):
        connect("a", "localhost").check_access()
    certificate(tmp_path, "ca", "-addext", "basicConstraints=critical,CA:TRUE")
    with pytest.raises(Refusal, match="CERTIFICATE_VERIFY_FAILED"):
        connect("a").check_access()


def test_the_servers_reason_is_shown(connect):
    with pytest.raises(Refusal, match=r"the policy says\\nno"):
        connect("forbidden").set_label(True)


def test_it_waits_for_as_long_as_a_busy_server_asks(connect, monkeypatch):
    monkeypatch.setattr(time, "sleep", (sleeps := []).append)
    connect("busy").check_access()
    assert sleeps == [3, 60]


@pytest.mark.parametrize(
    ("status", "hint"),
    [(401, "clock"), (403, "manifests"), (429, "overloaded"), (500, "health"), (503, "health")],
)
def test_each_answer_has_its_own_advice(connect, status, hint):
    with pytest.raises(Refusal, match=f"not now; .*{hint}"):
        connect(f"status{status}").set_label(True)
