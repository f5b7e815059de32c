"""Decides whether an image is signed by someone whom a policy trusts."""
