# Runs when a user moves a message into Junk. Use your own domain.
require "vnd.dovecot.report";

report "abuse" "Moved into Junk." "spam@example.org";
