# Files what nbfilter flagged into Junk. Run it for every user: name it in sieve_before (Dovecot 2.3),
# or in a sieve_script block of type "before" (2.4).
require ["fileinto", "mailbox"];

if header :is "X-Spam-Flag" "YES" {
  fileinto :create "Junk";
  stop;
}
