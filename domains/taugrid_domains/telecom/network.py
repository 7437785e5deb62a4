"""Simulate the phone's network connection, data speed and MMS."""

from typing import NamedTuple

from taugrid_domains.kit.unchecked import build_attribute_error
from taugrid_domains.telecom import editions
from taugrid_domains.telecom.database import Telecom
from taugrid_domains.telecom.phone_records import (
    ApnSettings,
    NetworkMode,
    Phone,
    Signal,
    SimStatus,
    Technology,
)

# The phone uses the first technology that has a signal, or the last if none has.
MODES: dict[NetworkMode, tuple[Technology, ...]] = {
    "4g_5g_preferred": ("5G", "4G"),
    "4g_only": ("4G",),
    "3g_only": ("3G",),
    "2g_only": ("2G",),
}

_MAX_MBPS: dict[Technology, float] = {"none": 0.0, "2G": 0.25, "3G": 3.0, "4G": 55.0, "5G": 275.0}
_SIGNAL_FACTORS: dict[Signal, float] = {"none": 0.0, "poor": 0.2, "fair": 0.5, "good": 0.8, "excellent": 1.0}
_SLOW_VPN_FACTOR = 0.1
_DATA_SAVER_FACTOR = 0.2
_MIN_MBPS_BY_GRADE = {"Excellent": 100, "Good": 25, "Fair": 5, "Poor": 1, "Very Poor": 0}


class Speed(NamedTuple):
    mbps: float
    grade: str


NO_CONNECTION = Speed(0.0, "No Connection")


def get_sim_status(phone: Phone) -> SimStatus:
    return "missing" if phone["sim_card_missing"] else phone["sim_card_status"]


def get_apn_settings(phone: Phone, attribute: str) -> ApnSettings:
    """Return the APN settings.

    Raises:
        AttributeError: An unchecked value was stored as the settings. τ² then fails to read `attribute`.
    """
    if not isinstance(settings := phone["active_apn_settings"], dict):
        raise build_attribute_error(settings, attribute)
    return settings


def search_network(db: Telecom) -> None:
    """Connect to the best network that the settings and surroundings allow."""
    phone, coverage = db.phone, db.user_surroundings["signal_strength"]
    apn, mode = phone["active_apn_settings"], phone["network_mode_preference"]
    has_service = get_sim_status(phone) == "active" and not phone["airplane_mode"]
    # With invalid APN settings, τ² joins a network and raises before it has checked the line.
    if isinstance(apn, dict):
        has_service = has_service and db.user_surroundings["line_active"] and apn["apn_name"] != "broken"
    allowed = MODES[mode if isinstance(mode, str) else "4g_only"]
    best_technology = next(
        (technology for technology in allowed if coverage.get(technology, "none") != "none"), allowed[-1]
    )
    phone["network_connection_status"] = "connected" if has_service else "no_service"
    phone["network_technology_connected"] = best_technology if has_service else "none"
    phone["network_signal_strength"] = coverage.get(best_technology, "none") if has_service else "none"
    get_apn_settings(phone, "apn_name")


def disconnect_wifi(phone: Phone) -> None:
    phone["wifi_connected"], phone["wifi_ssid"], phone["wifi_signal_strength"] = False, None, "none"


def disconnect_vpn(phone: Phone) -> None:
    if phone["vpn_connected"]:
        phone["vpn_connected"], phone["vpn_details"] = False, None


def is_data_working(db: Telecom) -> bool:
    phone, surroundings = db.phone, db.user_surroundings
    can_roam = phone["roaming_enabled"] and surroundings["roaming_allowed"]
    return (
        phone["data_enabled"]
        and not phone["airplane_mode"]
        and phone["network_signal_strength"] != "none"
        and phone["network_connection_status"] != "no_service"
        and (can_roam or not surroundings["is_abroad"])
        and not surroundings["mobile_data_usage_exceeded"]
    )


def measure_speed(db: Telecom) -> Speed:
    if not is_data_working(db):
        return NO_CONNECTION
    phone = db.phone
    vpn = phone["vpn_details"] if phone["vpn_connected"] else None
    vpn_factor = _SLOW_VPN_FACTOR if vpn and vpn["server_performance"] == "poor" else 1.0
    saver_factor = _DATA_SAVER_FACTOR if phone["data_saver_mode"] else 1.0
    link_mbps = (
        _MAX_MBPS[phone["network_technology_connected"]] * _SIGNAL_FACTORS[phone["network_signal_strength"]]
    )
    mbps = round(link_mbps * (vpn_factor * saver_factor), 2)
    return Speed(mbps, next(grade for grade, min_mbps in _MIN_MBPS_BY_GRADE.items() if mbps >= min_mbps))


def is_mms_working(db: Telecom) -> bool:
    phone = db.phone
    app = phone["app_statuses"].get("messaging")
    return (
        is_data_working(db)
        and phone["network_technology_connected"] != "2G"
        and not (phone["wifi_calling_enabled"] and phone["wifi_calling_mms_over_wifi"])
        and (url := get_apn_settings(phone, "mmsc_url")["mmsc_url"]) is not None
        and (bool(url) or db.has(editions.BLANK_MMSC_WORKS))
        and app is not None
        and app["permissions"]["sms"]
        and app["permissions"]["storage"]
    )
