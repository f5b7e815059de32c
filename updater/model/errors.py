"""Our own error types, so that no caller needs to know which library failed."""


class UpdaterError(Exception):
    """A failure whose message is a sentence for a person and holds no secret."""


class ConfigError(UpdaterError):
    """The user's config, flags or files are wrong. Trying again won't help."""


class CheckError(UpdaterError):
    """Something that we asked gave no usable answer. Trying again may help."""
