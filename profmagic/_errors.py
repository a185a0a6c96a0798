"""The errors that profmagic raises on purpose."""


class ProfileError(Exception):
    """Base of every error that profmagic raises on purpose."""

    __module__ = "profmagic"


class OptionError(ProfileError, ValueError):
    """An option is wrong, or asks for something that is absent. Raised before anything runs."""
