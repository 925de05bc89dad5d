"""DRMAA's exceptions. rvce never raises some of them, but existing code names them to catch."""

from rvce.core.errors import RvceError


class DrmaaException(RvceError):
    """The base of them all."""

    kind = "drmaa"


class AlreadyActiveSessionException(DrmaaException): ...


class AuthorizationException(DrmaaException): ...


class ConflictingAttributeValuesException(DrmaaException, AttributeError): ...


class DefaultContactStringException(DrmaaException): ...


class DeniedByDrmException(DrmaaException): ...


class DrmCommunicationException(DrmaaException): ...


class DrmsExitException(DrmaaException): ...


class DrmsInitException(DrmaaException): ...


class ExitTimeoutException(DrmaaException): ...


class HoldInconsistentStateException(DrmaaException): ...


class IllegalStateException(DrmaaException): ...


class InternalException(DrmaaException): ...


class InvalidArgumentException(DrmaaException, AttributeError): ...


class InvalidAttributeFormatException(DrmaaException, AttributeError): ...


class InvalidAttributeValueException(DrmaaException, AttributeError): ...


class InvalidContactStringException(DrmaaException): ...


class InvalidJobException(DrmaaException): ...


class InvalidJobTemplateException(DrmaaException): ...


class NoActiveSessionException(DrmaaException): ...


class NoDefaultContactStringSelectedException(DrmaaException): ...


class OutOfMemoryException(DrmaaException, MemoryError): ...


class ReleaseInconsistentStateException(DrmaaException): ...


class ResumeInconsistentStateException(DrmaaException): ...


class SuspendInconsistentStateException(DrmaaException): ...


class TryLaterException(DrmaaException): ...


class UnsupportedAttributeException(DrmaaException, AttributeError): ...
