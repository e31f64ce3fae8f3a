# Runs when a user moves a message out of Junk. Use your own domain, and add your users' names for Trash.
require ["vnd.dovecot.report", "imapsieve", "environment"];

# Deleting a spam, or sorting it within Junk, does not make it good mail.
if environment :matches "imap.mailbox" [
  "*Trash*", "*Deleted*", "Bin", "*Junk*", "*Spam*", "*휴지통*", "*지운 편지함*", "*스팸*"
] {
  stop;
}

report "not-spam" "Moved out of Junk." "ham@example.org";
