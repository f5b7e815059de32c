"""Our own error types, so that no caller needs to know which library failed."""


class UpdaterError(Exception):
    """The base error. Its message is written for the user and never contains a secret."""


class ConfigError(UpdaterError):
    """The user's config, flags or files are wrong. Trying again won't help."""


class CheckError(UpdaterError):
    """A request to an external system failed or returned an unusable response. Trying again may help."""

    refused = False
    """Whether it is certain that the request changed nothing."""


class OutputError(UpdaterError):
    def __init__(self, cause: OSError) -> None:
        super().__init__(f"can't write to standard output: {(cause.strerror or 'it failed').lower()}")
