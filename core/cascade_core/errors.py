"""The error tree. A message is one line that gives the cause and the remedy."""


class CascadeError(Exception):
    """Something failed at run time. The command exits with status 1."""


class InputError(CascadeError):
    """A file, option or sample cannot be used. The command exits with status 2."""


class BundleError(InputError):
    """A bundle is damaged, too large, or from a later release."""


class PayloadError(CascadeError):
    """Bytes from the network are not what they claim to be."""
