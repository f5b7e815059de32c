"""What people send: finding an install, and its pauses, blocks and requests."""
