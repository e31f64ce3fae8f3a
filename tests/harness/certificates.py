"""Self-signed certificates for localhost and 127.0.0.1, made with the openssl command."""

import ssl
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

# `openssl req -x509` cannot set dates in the past before OpenSSL 3.4; `openssl ca` always could.
AUTHORITY = """
[ca]
default_ca = test
[test]
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = anything
x509_extensions = extensions
[anything]
commonName = supplied
[extensions]
basicConstraints = critical, CA:TRUE
keyUsage = critical, digitalSignature, keyCertSign
subjectKeyIdentifier = hash
subjectAltName = DNS:localhost, IP:127.0.0.1
"""


class Certificate(NamedTuple):
    """Paths of the two PEM files. The certificate is also its own authority file."""

    certificate: Path
    key: Path

    def client_context(self):
        return ssl.create_default_context(cafile=self.certificate)


def valid(folder, name="valid", days=90):
    """Write NAME.crt and NAME.key; the certificate expires `days` from now."""
    now = datetime.now(UTC)
    made = Certificate(Path(folder, f"{name}.crt").absolute(), Path(folder, f"{name}.key").absolute())
    start, end = (f"{now + timedelta(days=offset):%Y%m%d%H%M%SZ}" for offset in (min(days, 0) - 1, days))
    request = "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -out csr"
    sign = f"ca -batch -notext -config ca.cnf -selfsign -in csr -startdate {start} -enddate {end}"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "ca.cnf").write_text(AUTHORITY)
        Path(scratch, "index").touch()
        for arguments in (
            [*request.split(), "-keyout", made.key],
            [*sign.split(), "-keyfile", made.key, "-out", made.certificate],
        ):
            subprocess.run(["openssl", *arguments], cwd=scratch, check=True, capture_output=True)
    return made


def expired(folder, name="expired"):
    return valid(folder, name, days=-1)
