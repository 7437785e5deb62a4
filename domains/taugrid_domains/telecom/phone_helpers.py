"""Setup actions and assertions on the user's phone."""

from typing import Literal

from taugrid_domains.kit import Refusal, Toolkit
from taugrid_domains.telecom import editions, network
from taugrid_domains.telecom.database import USER, Telecom
from taugrid_domains.telecom.phone_records import Connection
from taugrid_domains.telecom.phone_tools import Switch, connect_vpn, get_permissions, toggle_airplane_mode

helpers = Toolkit()
helper = helpers.helper


def _set_switch_and_reconnect(db: Telecom, setting: Switch, *, enabled: bool) -> None:
    db.phone[setting] = enabled
    network.search_network(db)


def _set_airplane_mode(db: Telecom, *, enabled: bool) -> None:
    # As in τ², toggle twice if the mode already matches, which disconnects Wi-Fi and the VPN.
    for _ in range(2 if db.phone["airplane_mode"] == enabled else 1):
        toggle_airplane_mode(db)


@helper
def set_user_info(db: Telecom, name: str, phone_number: str) -> None:
    db.user_surroundings["name"], db.user_surroundings["phone_number"] = name, phone_number


@helper
def set_user_location(db: Telecom, abroad: bool) -> None:
    db.user_surroundings["is_abroad"] = abroad


@helper
def simulate_network_search(db: Telecom) -> None:
    network.search_network(db)


@helper
def turn_airplane_mode_on(db: Telecom) -> None:
    _set_airplane_mode(db, enabled=True)


@helper
def turn_airplane_mode_off(db: Telecom) -> None:
    _set_airplane_mode(db, enabled=False)


@helper
def unseat_sim_card(db: Telecom) -> None:
    db.phone["sim_card_missing"] = True
    network.search_network(db)


@helper
def lock_sim_card(db: Telecom, mode: Literal["pin", "puk"]) -> None:
    db.phone["sim_card_status"] = "locked_pin" if mode == "pin" else "locked_puk"
    network.search_network(db)


@helper
def turn_data_on(db: Telecom) -> None:
    db.phone["data_enabled"] = True


@helper
def turn_data_off(db: Telecom) -> None:
    _set_switch_and_reconnect(db, "data_enabled", enabled=False)


@helper
def turn_roaming_on(db: Telecom) -> None:
    _set_switch_and_reconnect(db, "roaming_enabled", enabled=True)


@helper
def turn_roaming_off(db: Telecom) -> None:
    _set_switch_and_reconnect(db, "roaming_enabled", enabled=False)


@helper
def turn_data_saver_mode_on(db: Telecom) -> None:
    db.phone["data_saver_mode"] = True


@helper
def turn_data_saver_mode_off(db: Telecom) -> None:
    db.phone["data_saver_mode"] = False


@helper
def break_apn_settings(db: Telecom) -> None:
    db.phone["active_apn_settings"]["apn_name"] = "broken"
    network.search_network(db)


@helper
def break_apn_mms_setting(db: Telecom) -> None:
    db.phone["active_apn_settings"]["mmsc_url"] = None


@helper
def set_wifi_calling(db: Telecom, enabled: bool, mms_over_wifi: bool | None = None) -> None:
    db.phone["wifi_calling_enabled"] = enabled
    if mms_over_wifi is not None:
        db.phone["wifi_calling_mms_over_wifi"] = mms_over_wifi


@helper
def break_vpn(db: Telecom) -> None:
    connect_vpn(db)
    server = db.phone["vpn_details"] = db.phone["vpn_details"] or db.vpn_server[USER].copy()
    server["server_performance"] = "poor"
    if db.has(editions.VPN_STAYS_SLOW):
        db.vpn_server[USER]["server_performance"] = "poor"


@helper
def remove_app_permission(db: Telecom, app_name: str, permission: str) -> None:
    app = db.phone["app_statuses"].get(app_name)
    if app is None or permission.lower() not in app["permissions"]:
        raise Refusal("No app '{app}' with a permission '{permission}'", app=app_name, permission=permission)
    get_permissions(app)[permission.lower()] = False


@helper
def assert_airplane_mode_status(db: Telecom, expected_status: bool) -> bool:
    return db.phone["airplane_mode"] == expected_status


@helper
def assert_service_status(db: Telecom, expected_status: Connection) -> bool:
    return db.phone["network_connection_status"] == expected_status


@helper
def assert_mobile_data_status(db: Telecom, expected_status: bool) -> bool:
    return network.is_data_working(db) == expected_status


@helper
def assert_mobile_roaming_status(db: Telecom, expected_status: bool) -> bool:
    return db.phone["roaming_enabled"] == expected_status


@helper
def assert_mobile_data_saver_mode_status(db: Telecom, expected_status: bool) -> bool:
    return db.phone["data_saver_mode"] == expected_status


@helper
def assert_mobile_data_usage_exceeded(db: Telecom, expected_status: bool) -> bool:
    return db.user_surroundings["mobile_data_usage_exceeded"] == expected_status


@helper
def assert_internet_speed(db: Telecom, expected_speed: float, expected_desc: str | None = None) -> bool:
    mbps, grade = network.measure_speed(db)
    return mbps >= expected_speed and (expected_desc is None or expected_desc.lower() == grade.lower())


@helper
def assert_internet_not_excellent(db: Telecom) -> bool:
    return network.measure_speed(db).grade != "Excellent"


@helper
def assert_can_send_mms(db: Telecom, expected_status: bool) -> bool:
    return network.is_mms_working(db) == expected_status
