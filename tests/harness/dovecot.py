"""A private Dovecot 2.3 on loopback, with IMAP, LMTP, Sieve, IMAPSieve, quota and SASL. It needs root.

    with Dovecot(sieve=snippet("dovecot/junk.sieve")) as dovecot, Postfix(dovecot=dovecot) as postfix:
        postfix.send(raw)
        dovecot.wait_for_mail(folder="Junk")

Everyone in USERS, and FULL, logs in with PASSWORD. Mail, Sieve scripts and piped programs run as `nobody`.
"""

import os
import pwd
import smtplib

from imapclient import IMAPClient

from tests.harness import certificates
from tests.harness.instance import DOMAIN, PASSWORD, USERS, Instance
from tests.harness.servers import free_port, wait_for_port

FULL = f"full@{DOMAIN}"  # always over quota

CONFIG = """
protocols = imap lmtp
hostname = imap.{domain}
postmaster_address = postmaster@{domain}
import_environment = $import_environment DOVECOT_HOSTDOMAIN
ssl_cert = <{self.certificate.certificate}
ssl_key = <{self.certificate.key}
auth_mechanisms = plain login
auth_failure_delay = 0
mail_home = {self.folder}/home/%u
mail_location = maildir:{self.folder}/mail/%u
mail_plugins = quota
mail_max_userip_connections = 100
mailbox_idle_check_interval = 1s
passdb {{
  driver = passwd-file
  args = {self.folder}/users
}}
userdb {{
  driver = passwd-file
  args = {self.folder}/users
}}
namespace inbox {{
  inbox = yes
  mailbox Junk {{
    auto = subscribe
    special_use = \\Junk
  }}
  mailbox Trash {{
    auto = subscribe
    special_use = \\Trash
  }}
}}
protocol lmtp {{
  mail_plugins = $mail_plugins sieve
}}
protocol imap {{
  mail_plugins = $mail_plugins imap_sieve
}}
plugin {{
  quota = maildir
  quota_rule = *:storage=1G
  quota_grace = 0
  sieve_plugins = sieve_imapsieve sieve_extprograms
  sieve_before = {self.folder}/sieve/before.sieve
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {self.imap_port}
  }}
  inet_listener imaps {{
    port = {self.imaps_port}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {self.lmtp_port}
  }}
}}
service auth {{
  unix_listener {self.auth_socket} {{
    mode = 0666
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service stats {{
  unix_listener stats-writer {{
    mode = 0666
  }}
}}
"""

# Comes after the caller's text, so it wins: never the machine's own sendmail.
CONFINEMENT = """
listen = 127.0.0.1
base_dir = {self.folder}/run
state_dir = {self.folder}/state
log_path = {self.folder}/log
sendmail_path = /bin/false
"""


class Dovecot(Instance):
    """`config` is appended to dovecot.conf, and `sieve` runs on every delivery.

    Both may be changed until start(), say after write("sieve/NAME", ...) has placed a script: Dovecot may
    save compiled scripts in that folder. `imap_port` offers STARTTLS and `imaps_port` is TLS, both with
    `certificate`. stop() and start() restart the server with its mail and ports.
    """

    def __init__(self, config="", sieve=""):
        super().__init__()
        self.config, self.sieve = config, sieve
        self.imap_port, self.imaps_port, self.lmtp_port = free_port(), free_port(), free_port()
        self.auth_socket = self.folder / "auth"
        self.certificate = certificates.valid(self.folder)
        for name in ("mail", "home", "sieve"):
            self.directory(name)

    def start(self):
        nobody = pwd.getpwnam("nobody")
        account = f"{{PLAIN}}{PASSWORD}:{nobody.pw_uid}:{nobody.pw_gid}::::"
        users = [f"{user}:{account}\n" for user in USERS]
        self.write("users", "".join(users) + f"{FULL}:{account}userdb_quota_rule=*:bytes=1\n")
        self.write("sieve/before.sieve", self.sieve)
        text = CONFIG.format(self=self, domain=DOMAIN) + self.config + CONFINEMENT.format(self=self)
        environment = {**os.environ, "DOVECOT_HOSTDOMAIN": f"imap.{DOMAIN}"}  # or it asks the resolver
        self.spawn("/usr/sbin/dovecot", "-F", "-c", self.write("dovecot.conf", text), env=environment)
        wait_for_port(self.imap_port)

    def imap(self, user=USERS[0], tls=False):
        """A logged-in IMAPClient."""
        port, context = (
            (self.imaps_port, self.certificate.client_context()) if tls else (self.imap_port, None)
        )
        client = IMAPClient("127.0.0.1", port, ssl=tls, ssl_context=context, timeout=30)
        client.login(user, PASSWORD)
        return client

    def send(self, raw, sender="sender@example.net", recipient=USERS[0]):
        """Deliver one message (with CRLF line ends) over LMTP; a refusal raises smtplib's exception."""
        with smtplib.LMTP("127.0.0.1", self.lmtp_port, "client.example.net", timeout=30) as lmtp:
            lmtp.sendmail(sender, [recipient], raw)
