"""Whether a custom agent's replies depend only on its view, so that a new instance can replace it."""

from taugrid.models.model import Model

_STATELESS_TYPES = (str, bytes, int, float, type(None), Model)
_CLIENT_PACKAGES = ("openai", "anthropic", "httpx", "httpx2", "aiohttp", "requests")


def _holds_no_state(value: object) -> bool:
    return isinstance(value, _STATELESS_TYPES) or (
        type(value).__module__.partition(".")[0] in _CLIENT_PACKAGES and hasattr(value, "post")
    )


class StateMonitor:
    """Compares an agent's attributes with the values that they had when the monitor was created."""

    def __init__(self, agent: object) -> None:
        self._agent = agent
        self._initial_attributes = dict(getattr(agent, "__dict__", {}))

    def is_stateless(self) -> bool:
        """Return the agent's `stateless` attribute. Without one, any mutable attribute counts as state."""
        if isinstance(declared := getattr(self._agent, "stateless", None), bool):
            return declared
        attributes = getattr(self._agent, "__dict__", None)
        return (
            attributes is not None
            and attributes.keys() == self._initial_attributes.keys()
            and all(
                value is self._initial_attributes[name] and _holds_no_state(value)
                for name, value in attributes.items()
            )
        )
