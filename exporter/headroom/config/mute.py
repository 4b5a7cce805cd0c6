"""An entry of the `mute` setting."""

from typing import ClassVar

from headroom.config.pool_selector import PoolSelector


class Mute(PoolSelector, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An alert is muted if it matches all that an entry gives."""

    shorthand: ClassVar[str] = "alert"  # A lone value stands for this setting.

    alert: str | None = None  # Only this alert, such as HeadroomFillingUp or filling-up.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alert is None and self.selects(None):
            raise ValueError("give at least one of alert, kind and pool")
