"""What people read: the state of each container, of each release, and the history. No I/O."""
