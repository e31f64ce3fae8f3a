"""A private Postfix on loopback. It needs root, and cannot reach or look up another machine.

    with Postfix(main=snippet("postfix/milter.cf", {10028: port})) as postfix:
        postfix.send(raw, client="203.0.113.9")
        [message] = postfix.wait_for_mail()

Mail for USERS goes to a Maildir each, other addresses at example.org are unknown, and whatever would have
left the machine (relayed mail, bounces) lands in the Maildir of OUTSIDE.
"""

import pwd
import re
import smtplib
import subprocess

from tests.harness.instance import DOMAIN, PASSWORD, USERS, Instance
from tests.harness.servers import free_port, wait_for_port, wait_until

OUTSIDE = "outside"

MAIN = """
compatibility_level = 3.6
myhostname = mx.{domain}
mydestination =
alias_maps =
alias_database =
mynetworks = 127.0.0.1/32
smtpd_authorized_xclient_hosts = 127.0.0.1
smtpd_error_sleep_time = 0
in_flow_delay = 0
recipient_delimiter = +
virtual_mailbox_domains = {domain}
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = inline:{{ {mailboxes} }}
virtual_mailbox_limit = 0
virtual_uid_maps = static:{nobody.pw_uid}
virtual_gid_maps = static:{nobody.pw_gid}
"""

WITH_DOVECOT = """
virtual_transport = lmtp:inet:127.0.0.1:{dovecot.lmtp_port}
smtpd_sasl_auth_enable = yes
smtpd_sasl_type = dovecot
smtpd_sasl_path = {dovecot.auth_socket}
"""

# Comes after the caller's text, so it wins. A socket bound to loopback has no route to anywhere else.
CONFINEMENT = """
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file_prefixes = {folder}
maillog_file = {folder}/log
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
lmtp_dns_support_level = disabled
smtp_bind_address = 127.0.0.1
lmtp_bind_address = 127.0.0.1
relayhost =
default_transport = outside
relay_transport = outside
"""

MASTER = """
127.0.0.1:{port} inet n - n - - smtpd
pickup   unix n - n 60 1 pickup
cleanup  unix n - n -  0 cleanup
qmgr     unix n - n 300 1 qmgr
tlsmgr   unix - - n -  1 tlsmgr
rewrite  unix - - n -  - trivial-rewrite
bounce   unix - - n -  0 bounce
defer    unix - - n -  0 bounce
trace    unix - - n -  0 bounce
verify   unix - - n -  1 verify
flush    unix n - n -  0 flush
proxymap unix - - n -  - proxymap
smtp     unix - - n -  - smtp
lmtp     unix - - n -  - lmtp
showq    unix n - n -  - showq
error    unix - - n -  - error
retry    unix - - n -  - error
discard  unix - - n -  - discard
virtual  unix - n n -  - virtual
outside  unix - n n -  - virtual -o virtual_mailbox_maps=static:outside/
anvil    unix - - n -  1 anvil
scache   unix - - n -  1 scache
postlog  unix-dgram n - n - 1 postlogd
"""


class Postfix(Instance):
    """`main` and `master` are appended to main.cf and master.cf, where the last entry of a name wins.

    They may be changed until start(), say after write() has placed a map. `port` is the public smtpd; an
    entry for 127.0.0.1:PORT in `master` replaces it. With `dovecot`, mail is delivered to it over LMTP and
    its users can log in with SMTP AUTH.
    """

    def __init__(self, main="", master="", port=None, dovecot=None):
        super().__init__()
        self.main, self.master, self.dovecot = main, master, dovecot
        self.port = port or free_port()
        self.config = self.folder / "etc"

    def start(self):
        values = {
            "folder": self.folder,
            "domain": DOMAIN,
            "mailboxes": ", ".join(f"{user}={user}/" for user in USERS),
            "nobody": pwd.getpwnam("nobody"),
            "dovecot": self.dovecot,
        }
        defaults = MAIN + (WITH_DOVECOT if self.dovecot else "")
        self.write("etc/main.cf", defaults.format(**values) + self.main + CONFINEMENT.format(**values))
        master = MASTER.format(port=self.port) + self.master + "\n"
        self.write("etc/master.cf", master)
        listeners = re.findall(r"^([^\s#]+)\s+inet\s", master, re.MULTILINE)
        if strays := [name for name in listeners if not re.fullmatch(r"(127\.0\.0\.1:)?\d{4,5}", name)]:
            raise ValueError(f"replace {strays} in master.cf with free loopback ports")

        # What `postfix start` does, without the seconds it spends checking the installation.
        self.directory("mail")
        self.directory("data", "postfix")
        self.directory("queue/pid", "root")
        for name in "active bounce corrupt defer deferred flush hold incoming private saved trace".split():  # noqa: SIM905
            self.directory(f"queue/{name}", "postfix")
        for name in ("public", "maildrop"):
            self.directory(f"queue/{name}", "postfix").chmod(0o1777)
        daemons = self.run("postconf", "-h", "daemon_directory").strip()
        # master(8) signals its whole process group when it stops, and calls setsid() to get its own.
        self.spawn(f"{daemons}/master", "-c", self.config)
        wait_until(lambda: "daemon started" in self.log() or self.process.poll() is not None, 20)
        wait_for_port(self.port)

    def run(self, command, *arguments):
        """The output of a Postfix command (postconf, postqueue, postsuper, postmap) on this instance."""
        line = [f"/usr/sbin/{command}", "-c", self.config, *arguments]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True, timeout=30).stdout

    def connect(self, client=None, login=None, port=None):
        """An SMTP session that Postfix takes to come from the address `client`, logged in as `login`."""
        smtp = smtplib.SMTP("127.0.0.1", port or self.port, "client.example.net", timeout=30)
        smtp.ehlo()
        if client:
            assert smtp.docmd("XCLIENT", f"NAME=[UNAVAILABLE] ADDR={client}")[0] == 220
            smtp.ehlo()
        if login:
            smtp.login(login, PASSWORD)
        return smtp

    def send(self, raw, sender="sender@example.net", recipients=USERS[:1], **session):
        """Send one message. A refusal raises smtplib's exception; a partial one is returned."""
        with self.connect(**session) as smtp:
            return smtp.sendmail(sender, list(recipients), re.sub(rb"\r?\n", b"\r\n", raw))
