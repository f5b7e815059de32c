"""Says what differs between the running image and a release, for whoever approves or reviews it."""
