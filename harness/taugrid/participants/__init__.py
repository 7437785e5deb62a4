"""The agents and users that take part in an episode."""
