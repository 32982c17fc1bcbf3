"""Which files of a folder or a glob hold its rows."""
