"""The faults that a phone can have, with the steps that cause, diagnose and fix each fault."""

from typing import Literal, NamedTuple

from taugrid_domains.kit.inputs import Json
from taugrid_domains.kit.synthesis.requests import ReferenceStep

PhoneFeature = Literal["service", "data", "mms"]


def make_phone_step(name: str, /, **arguments: object) -> ReferenceStep:
    return ReferenceStep(name, arguments, "user")


def to_helper_call(step: ReferenceStep) -> Json:
    return {"env_type": step.requestor, "func_name": step.name, "arguments": step.arguments}


class PhoneFault(NamedTuple):
    component: str
    """A phone has at most one fault per component, so that no fix makes another fix redundant."""
    blocked_features: tuple[PhoneFeature, ...]
    cause: ReferenceStep
    check: ReferenceStep
    fix: ReferenceStep

    @property
    def needs_reboot(self) -> bool:
        return self.fix.name == "reset_apn_settings"


_ALL_FEATURES: tuple[PhoneFeature, ...] = ("service", "data", "mms")
_NETWORK_CHECK = make_phone_step("check_network_status")
_APN_CHECK, _APN_RESET = make_phone_step("check_apn_settings"), make_phone_step("reset_apn_settings")


def _make_network_mode_fault(mode: str, *blocked_features: PhoneFeature) -> PhoneFault:
    tool = "set_network_mode_preference"
    check = make_phone_step("check_network_mode_preference")
    return PhoneFault(
        "mode",
        blocked_features,
        make_phone_step(tool, mode=mode),
        check,
        make_phone_step(tool, mode="4g_5g_preferred"),
    )


def _make_permission_fault(permission: str) -> PhoneFault:
    return PhoneFault(
        permission,
        ("mms",),
        make_phone_step("remove_app_permission", app_name="messaging", permission=permission),
        make_phone_step("check_app_permissions", app_name="messaging"),
        make_phone_step("grant_app_permission", app_name="messaging", permission=permission),
    )


# In the same order as manual.md.
FAULTS = (
    # Airplane mode disconnects the VPN, so both faults use the "link" component.
    PhoneFault(
        "link",
        _ALL_FEATURES,
        make_phone_step("turn_airplane_mode_on"),
        _NETWORK_CHECK,
        make_phone_step("toggle_airplane_mode"),
    ),
    PhoneFault(
        "sim",
        _ALL_FEATURES,
        make_phone_step("unseat_sim_card"),
        _NETWORK_CHECK,
        make_phone_step("reseat_sim_card"),
    ),
    PhoneFault("apn", _ALL_FEATURES, make_phone_step("break_apn_settings"), _APN_CHECK, _APN_RESET),
    PhoneFault(
        "data",
        ("data", "mms"),
        make_phone_step("turn_data_off"),
        _NETWORK_CHECK,
        make_phone_step("toggle_data"),
    ),
    PhoneFault(
        "saver",
        ("data",),
        make_phone_step("turn_data_saver_mode_on"),
        make_phone_step("check_data_restriction_status"),
        make_phone_step("toggle_data_saver_mode"),
    ),
    _make_network_mode_fault("4g_only", "data"),
    _make_network_mode_fault("3g_only", "data"),
    _make_network_mode_fault("2g_only", "data", "mms"),
    PhoneFault(
        "link",
        ("data",),
        make_phone_step("break_vpn"),
        make_phone_step("check_vpn_status"),
        make_phone_step("disconnect_vpn"),
    ),
    PhoneFault("apn", ("mms",), make_phone_step("break_apn_mms_setting"), _APN_CHECK, _APN_RESET),
    PhoneFault(
        "wifi-calling",
        ("mms",),
        make_phone_step("set_wifi_calling", enabled=True, mms_over_wifi=True),
        make_phone_step("check_wifi_calling_status"),
        make_phone_step("toggle_wifi_calling"),
    ),
    _make_permission_fault("sms"),
    _make_permission_fault("storage"),
)
ROAMING_OFF = PhoneFault(
    "roaming",
    ("data", "mms"),
    make_phone_step("turn_roaming_off"),
    _NETWORK_CHECK,
    make_phone_step("toggle_roaming"),
)
"""Disabled roaming is a fault only when the caller is abroad."""
