"""Certificates, keys and the servers that use them."""

import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.wire import NEGATE, ZEROS, echo, wait_until
from tools.harness import Server, run_batchd

KEY = "sk-0123456789abcdef"
MODELS = {"negate": NEGATE, "zeros": ZEROS, "echo": echo()}
CURVE = ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


def bearer(key=KEY):
    return {"authorization": f"Bearer {key}"}


def openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


@dataclass
class Identity:
    certificate: Path
    key: Path

    @property
    def settings(self):
        return {"server.tls_certificate": self.certificate, "server.tls_key": self.key}


def issue(folder, name, issuer=None, kind=CURVE, hosts="DNS:localhost,IP:127.0.0.1"):
    """Its certificate file holds its chain."""
    made = Identity(folder / f"{name}.pem", folder / f"{name}.key")
    signer = ["-CA", issuer.certificate, "-CAkey", issuer.key] if issuer else []
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={hosts}"]
    subject += ["-addext", "keyUsage=digitalSignature,keyCertSign"]  # Python 3.13 asks it of an issuer
    openssl(
        "req",
        "-x509",
        "-newkey",
        *kind,
        "-noenc",
        *subject,
        *signer,
        "-out",
        made.certificate,
        "-keyout",
        made.key,
    )
    if issuer:
        made.certificate.write_text(made.certificate.read_text() + issuer.certificate.read_text())
    return made


class Guarded(Server):
    """Its `address` is a TCP port, with TLS if it has an `identity`. `client` stays on the Unix socket."""

    def __init__(self, identity=None, keys=None, settings=None, **options):
        settings = (settings or {}) | (identity.settings if identity else {})
        settings |= {"server.api_key_file": keys} if keys else {}
        super().__init__(MODELS, settings, arguments=["--listen", "127.0.0.1:0"], **options)
        self.local = self.address
        self.port = re.search(r"listening on (127\.0\.0\.1:\d+)", self.log)[1]
        self.address = f"https://{self.port}" if identity else self.port

    def hang_up(self, until):
        self.process.send_signal(signal.SIGHUP)
        wait_until(until)


def check(settings, *arguments):
    with tempfile.NamedTemporaryFile(suffix=".onnx") as model:
        Path(model.name).write_bytes(NEGATE.SerializeToString())
        return run_batchd(
            "check", model.name, *arguments, *(f"--set={key}={value}" for key, value in settings.items())
        )
