"""Settings of the measurement routes and the join."""

from pydantic import Field

from config.base import Section


class Measurements(Section):
    window_days: int = Field(180, ge=0)
    recent_days: int = Field(14, ge=0)


class Hl7Listener(Section):
    port: int | None = None  # off unless set
