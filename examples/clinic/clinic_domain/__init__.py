"""Appointment booking for a clinic. The dataset is in data/."""

from taugrid_domains.kit import Domain

from .records import Clinic
from .tools import agent

DOMAIN = Domain(name="clinic", database=Clinic, agent=agent)
