"""The one exception that users are meant to see."""


class XsurveyError(Exception):
    """Something the user can put right. The message is one line: the file, the cause, the remedy."""
