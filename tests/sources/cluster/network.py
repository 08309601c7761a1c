"""An API server, an OIDC issuer and proxies on loopback, which record what reaches them."""

import base64
import ipaddress
import json
import select
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from sandbox.credentials import Identity

# Only the proxies know this name. They connect to our own server whatever they are asked for.
PRIVATE_NAME = "cluster.invalid"


def issue(name, authority=None, is_authority=False):
    """As older EKS and GKE clusters have them: with no key identifiers, and no key usage."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer = authority.certificate.subject if authority else subject
    names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName(PRIVATE_NAME)]
    extension = (
        x509.BasicConstraints(True, None) if is_authority else x509.SubjectAlternativeName(names)
    )
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
    ).add_extension(extension, critical=False)
    return Identity(key, builder.sign(authority.key if authority else key, hashes.SHA256()))


def encoded(content):
    return base64.b64encode(content if isinstance(content, bytes) else content.encode()).decode()


def jwt(subject, expires):
    parts = ({"alg": "none"}, {"sub": subject, "exp": expires}, "signature")
    return ".".join(encoded(json.dumps(each)).rstrip("=") for each in parts)


RENEWED = jwt("renewed", 2**32)
ROOT = issue("root", is_authority=True)
INTERMEDIATE = issue("intermediate", ROOT, is_authority=True)
STRANGER = issue("stranger", is_authority=True)
ADA = issue("ada", ROOT)


@dataclass
class Network:
    ports: dict = field(default_factory=dict)
    # What the servers know of the last request to the API server.
    seen: dict = field(default_factory=dict)


class Handler(BaseHTTPRequestHandler):
    @property
    def network(self):
        return self.server.network

    def answer(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def relay(self):
        with socket.create_connection(("127.0.0.1", self.network.ports["api"])) as upstream:
            others = {self.connection: upstream, upstream: self.connection}
            while ready := select.select(others, [], [], 10)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                others[ready[0]].sendall(data)

    def log_message(self, *_):
        pass


class ApiServer(Handler):
    def do_GET(self):
        if self.path.endswith("/.well-known/openid-configuration"):
            url = f"https://127.0.0.1:{self.server.server_port}/token"
            return self.answer(200, {"token_endpoint": url})
        seen = {"reached": True}
        for name in {each.lower() for each in self.headers}:
            if name.startswith(("authorization", "impersonate-")):
                values = self.headers.get_all(name)
                seen[name] = " | ".join(values).encode("latin-1").decode()
        if isinstance(self.connection, ssl.SSLSocket) and (peer := self.connection.getpeercert()):
            seen["certificate"] = peer["subject"][0][0][1]
        self.network.seen |= seen
        if "echo" in seen.get("authorization", ""):
            return self.answer(403, {"message": f"Not for {seen['authorization']}"})
        return self.answer(200, {"items": []})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        is_known = form.get("client_id") == "public" or (
            self.headers["Authorization"] == f"Basic {encoded('private:hunter2%2B')}"
        )
        if is_known and form["refresh_token"] == "first":
            tokens = {"access_token": "-", "id_token": RENEWED, "refresh_token": "second"}
            return self.answer(200, tokens)
        return self.answer(400, {"error": "invalid_grant", "error_description": str(form)})


class HttpProxy(Handler):
    def do_CONNECT(self):
        login = base64.b64decode(self.headers.get("Proxy-Authorization", "")[6:]).decode()
        if "wrong" in login:
            return self.answer(407, {})
        self.network.seen["proxy"] = f"http {login}@{self.path.rpartition(':')[0]}"
        self.send_response(200)
        self.end_headers()
        return self.relay()


class SocksProxy(Handler):
    def handle(self):
        def counted():
            return self.rfile.read(self.rfile.read(1)[0])

        self.rfile.read(1)
        login, has_login = "", 2 in counted()
        self.wfile.write(bytes([5, 2 if has_login else 0]))
        if has_login:
            self.rfile.read(1)
            login = f"{counted().decode()}:{counted().decode()}"
            self.wfile.write(bytes([1, "wrong" in login]))
            if "wrong" in login:
                return
        is_name = self.rfile.read(4)[3] == 3
        host = counted().decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
        self.rfile.read(2)
        self.network.seen["proxy"] = f"socks5 {login}@{host}"
        self.wfile.write(bytes([5, 0, 0, 1, *bytes(6)]))
        self.relay()


class Server(ThreadingHTTPServer):
    tls = None

    def finish_request(self, request, address):
        # A client that distrusts the server hangs up.
        with suppress(OSError):
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)


@contextmanager
def started(folder):
    identity = issue("server", INTERMEDIATE)
    chain = folder / "server.pem"
    chain.write_bytes(identity.certificate_pem + INTERMEDIATE.certificate_pem + identity.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(chain)
    tls.load_verify_locations(cadata=ROOT.certificate_pem.decode())
    tls.verify_mode = ssl.CERT_OPTIONAL
    network = Network()
    kinds = {
        "api": (ApiServer, tls),
        "plain": (ApiServer, None),
        "proxy": (HttpProxy, None),
        "tls_proxy": (HttpProxy, tls),
        "socks": (SocksProxy, None),
    }
    with ExitStack() as stack:
        for name, (handler, context) in kinds.items():
            server = stack.enter_context(Server(("127.0.0.1", 0), handler))
            server.network, server.tls, network.ports[name] = network, context, server.server_port
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        yield network
