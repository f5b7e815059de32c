"""Reads which charts an Application or a HelmRelease deploys, and what a new version of one would change."""
