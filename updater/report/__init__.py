"""One stream of records feeds the audit log, Events, metrics and notifications. None of them decides."""
