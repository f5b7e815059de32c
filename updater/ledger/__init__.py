"""What must survive a restart, and its format."""
