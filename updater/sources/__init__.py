"""Where new versions come from, and how tags are ordered."""
