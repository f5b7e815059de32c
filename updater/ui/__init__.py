"""The web page of `updater ui`."""
