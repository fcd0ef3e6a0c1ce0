"""The ways in which a check can end, beside passing and failing."""


class Caution(Exception):
    """It works, but something should be changed."""


class Skipped(Exception):
    """It cannot be checked, for this reason."""
