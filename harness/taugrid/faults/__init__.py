"""Fault injection: the rule types, profiles made of rules, and the seeded injector."""
