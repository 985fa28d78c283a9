"""Option types for counts as people write them, and for lists."""

import re
from decimal import Decimal, InvalidOperation
from typing import Any

import click

GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


class Count(click.ParamType):
    """A whole number, also as 1e6, 1_000_000 or 1,000,000."""

    name = "count"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip()
        try:
            number = Decimal(text.replace(",", "") if GROUPED.fullmatch(text) else text)
        except InvalidOperation:
            number = Decimal("NaN")
        if not (number.is_finite() and number.adjusted() < 30 and number == number.to_integral_value()):
            self.fail(f"{value!r} is not a whole number below 1e30, such as 5000 or 1e6.", param, ctx)
        return int(number)


class Several(click.ParamType):
    """Values separated by commas. With `thousands`, a comma may also group the digits of a single value."""

    name = "list"

    def __init__(self, item: click.ParamType, thousands: bool = False) -> None:
        self.item, self.thousands = item, thousands

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[Any, ...]:
        if isinstance(value, tuple):
            return value
        parts = value.split(",")
        if self.thousands and GROUPED.fullmatch(value):
            if not any(part.startswith("0") for part in parts):
                choices = f"Write {''.join(parts)}, or '{', '.join(parts)}' with spaces."
                self.fail(f"{value!r} may be one number or a list. {choices}", param, ctx)
            parts = ["".join(parts)]
        return tuple(self.item.convert(part, param, ctx) for part in parts)


COUNT = Count()
