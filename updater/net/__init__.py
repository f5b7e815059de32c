"""Bounded HTTP requests, and answers that many askers share."""
