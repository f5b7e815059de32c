"""The queries, requests and Jobs that judge a canary or a rollout, and the Jobs that come before one."""
