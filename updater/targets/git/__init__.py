"""The two targets that write to Git, `commit.py` and `pull_request.py`, and what they share."""
