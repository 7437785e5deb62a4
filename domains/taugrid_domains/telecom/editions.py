"""Telecom's quirks, by edition."""

from taugrid_domains.kit import Quirk

ANY_BILL_PAYABLE = Quirk("any-bill-payable", ("tau2",))
NUMBERS_AS_STRINGS = Quirk("numbers-as-strings", ("tau2",))
CHARGES_UNROUNDED = Quirk("charges-unrounded", ("tau2",))
NUMBER_FORM_ON_BILL = Quirk("number-form-on-bill", ("tau2",), scoring_bug=True)
LIMIT_IS_A_SLICE = Quirk("limit-is-a-slice", ("tau2",))
SUSPENSION_REASON_IGNORED = Quirk("suspension-reason-ignored", ("tau2",))
PYTHON_REPR_IN_OUTPUT = Quirk("python-repr-in-output", ("tau2",))
REFUSALS_AS_RESULTS = Quirk("phone-refusals-as-results", ("tau2",))
BLANK_MMSC_WORKS = Quirk("blank-mmsc-works", ("tau2",))
# Only within the episode: in τ² it also carries over to later tasks of the same process.
VPN_STAYS_SLOW = Quirk("vpn-default-shared", ("tau2",))
