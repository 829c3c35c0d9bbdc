"""The SDK's errors. A code that has no class of its own is raised as `DynocapError`."""


class DynocapError(Exception):
    """`code` is one of the API's stable reasons, and `hint` tells a person what to do next."""

    code = "operation_failed"

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint
        if hint:
            self.add_note(f"hint: {hint}")

    @staticmethod
    def from_code(code: str, message: str, hint: str) -> "DynocapError":
        kinds = {kind.code: kind for kind in DynocapError.__subclasses__()}
        error = kinds.get(code, DynocapError)(message, hint)
        error.code = code
        return error


class InvalidUsage(DynocapError):
    """The request is wrong in itself."""

    code = "invalid_usage"


class NotFound(DynocapError):
    """There is no such sandbox, source or command."""

    code = "not_found"


class AlreadyExists(DynocapError):
    """The name is taken."""

    code = "already_exists"


class InvalidPhase(DynocapError):
    """The sandbox's phase or kind does not allow the operation."""

    code = "invalid_phase"


class NoCapacity(DynocapError):
    """The host has no memory for another sandbox."""

    code = "no_capacity"


class Conflict(DynocapError):
    """The task's changes overlap edits made since the clone."""

    code = "conflict"


class ConfirmationRequired(DynocapError):
    """The changes have sensitive paths, or the project's file is not trusted."""

    code = "confirmation_required"


class Unauthenticated(DynocapError):
    """The credential was revoked, or is not for this host."""

    code = "unauthenticated"


class UserUnavailable(DynocapError):
    """The guest has no such account, or its backend cannot act as that account."""

    code = "user_unavailable"


class FileNotFound(DynocapError, FileNotFoundError):
    """The guest has no such file."""

    code = "file_not_found"


class FileAccessDenied(DynocapError, PermissionError):
    """The guest's user may not read or write the file."""

    code = "file_access_denied"


class IsADirectory(DynocapError, IsADirectoryError):
    """The guest's path is a directory."""

    code = "is_a_directory"


class FileTooLarge(DynocapError):
    """The guest's file is larger than the caller's limit."""

    code = "file_too_large"


class DaemonUnavailable(DynocapError):
    """The daemon cannot be started or reached."""

    code = "daemon_unavailable"
