"""Refuses an option that takes one value and is given twice, of which the parser would keep only the last."""

from collections import Counter
from typing import Any

from typer.core import TyperGroup

from xsurvey.errors import XsurveyError


class StrictGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not isinstance(command, TyperGroup):
            context = command.context_class(command, info_name=name, parent=ctx)
            *_, given = command.make_parser(context).parse_args(list(rest))
            for option, times in Counter(given).items():
                is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
                if times > 1 and not option.multiple and not is_switch:
                    raise XsurveyError(f"{option.opts[0]}: is given {times} times, but takes one value; keep one")
        return name, command, rest
