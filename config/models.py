"""Settings of the models: when to refuse a photograph, and how to decide."""

from config.base import Section


class Quality(Section):
    pass


class Decision(Section):
    pass
