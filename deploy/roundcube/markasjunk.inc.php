<?php
// Makes Roundcube's Junk button send a report. Add 'markasjunk' to $config['plugins'], and put these lines,
// with your domain, in plugins/markasjunk/config.inc.php. Not needed beside Dovecot's IMAPSieve recipe.
// UNTESTED in Roundcube itself: it follows the plugin's source.

$config['markasjunk_learning_driver'] = 'email_learn';
$config['markasjunk_email_spam'] = 'spam@example.org';
$config['markasjunk_email_ham'] = 'ham@example.org';
$config['markasjunk_email_attach'] = true;
$config['markasjunk_email_subject'] = 'Reported as %t';
