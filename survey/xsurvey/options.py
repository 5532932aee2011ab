"""What the options of every command share."""

from os import PathLike

PathArgument = str | PathLike[str]
