"""The user's tools. In the fresh edition, models read the docstrings and field descriptions."""

from enum import StrEnum
from typing import Annotated, Literal, cast

from pydantic import Field, SkipValidation

from taugrid_domains.kit import Refusal, Toolkit
from taugrid_domains.kit.editions import OBJECTS_VALIDATED
from taugrid_domains.kit.toolkit import coerce_argument
from taugrid_domains.kit.unchecked import build_attribute_error, define_model, validate_fields
from taugrid_domains.telecom import editions, network, screen
from taugrid_domains.telecom.database import USER, Telecom
from taugrid_domains.telecom.phone_records import APN_SETTINGS, ApnSettings, App, VpnServer
from taugrid_domains.telecom.screen import format_on_off, format_yes_no

Switch = Literal[
    "airplane_mode",
    "data_enabled",
    "roaming_enabled",
    "data_saver_mode",
    "wifi_enabled",
    "wifi_calling_enabled",
]
AppName = Annotated[str, Field(description="The name of an installed app, like 'messaging'.")]

# τ² declares the name as an enum, and its validation errors say so.
_ApnName = StrEnum("_ApnName", ["internet", "broken"])
_APN_MODEL = define_model(
    "APNSettings", ApnSettings.__annotations__ | {"apn_name": (_ApnName, _ApnName.internet)}, extra="forbid"
)

tools = Toolkit()


def _append_status_bar(db: Telecom, message: str) -> str:
    return f"{message}\n{screen.format_status_bar(db.phone)}"


def _reconnect_and_reply(db: Telecom, message: str) -> str:
    network.search_network(db)
    return _append_status_bar(db, message)


def _toggle_switch(db: Telecom, switch: Switch, label: str) -> str:
    db.phone[switch] = not db.phone[switch]
    return f"{label} is now {format_on_off(db.phone[switch])}."


def _reject_call(db: Telecom, reason: str) -> str:
    """Raise `Refusal`, or return `reason` in τ², which reports a rejection as a normal result."""
    if db.has(editions.REFUSALS_AS_RESULTS):
        return reason
    raise Refusal("{reason}", reason=reason)


def _reject_unknown_app(db: Telecom, app_name: str) -> str:
    return _reject_call(db, f"App '{app_name}' not found on this phone.")


def get_permissions(app: App) -> dict[str, bool]:
    """Return the app's mutable permissions, typed for access by an arbitrary name."""
    return cast("dict[str, bool]", app["permissions"])


def _list_granted_permissions(app: App) -> list[str]:
    return [name for name, granted in get_permissions(app).items() if granted]


def _get_network_mode(db: Telecom) -> str:
    if not isinstance(mode := db.phone["network_mode_preference"], str):
        raise build_attribute_error(mode, "value")
    return mode


def _describe_vpn(db: Telecom, server: VpnServer) -> str:
    address, protocol, quality = server["server_address"], server["protocol"], server["server_performance"]
    if db.has(editions.PYTHON_REPR_IN_OUTPUT):
        level = f"<PerformanceLevel.{quality.upper()}: {quality!r}>"
        return f"{{'server_address': {address!r}, 'protocol': {protocol!r}, 'server_performance': {level}}}"
    return f"server {address or 'unknown'}, protocol {protocol or 'unknown'}, performance {quality}."


@tools.read
def check_status_bar(db: Telecom) -> str:
    """Look at the icons along the top of the screen: signal, network type, data, Wi-Fi, VPN and battery."""
    return screen.format_status_bar(db.phone)


@tools.read
def check_network_status(db: Telecom) -> str:
    """Open the network overview: airplane mode, SIM, connection, signal, mobile data, roaming and Wi-Fi."""
    phone = db.phone
    rows = {
        "Airplane Mode": format_on_off(phone["airplane_mode"]),
        "SIM Card Status": network.get_sim_status(phone),
        "Cellular Connection": phone["network_connection_status"],
        "Cellular Signal": phone["network_signal_strength"],
        "Cellular Network Type": phone["network_technology_connected"],
        "Mobile Data Enabled": format_yes_no(phone["data_enabled"]),
        "Data Roaming Enabled": format_yes_no(phone["roaming_enabled"]),
        "Wi-Fi Radio": format_on_off(phone["wifi_enabled"]),
        "Wi-Fi Connected": format_yes_no(phone["wifi_connected"]),
        **({"Connected Wi-Fi Network": str(phone["wifi_ssid"])} if phone["wifi_connected"] else {}),
    }
    return "\n".join(f"{label}: {value}" for label, value in rows.items())


@tools.read
def check_network_mode_preference(db: Telecom) -> str:
    """See which generations of mobile network the phone is set to use."""
    return f"Network Mode Preference: {_get_network_mode(db)}"


@tools.write
def set_network_mode_preference(
    db: Telecom, mode: Annotated[str, Field(json_schema_extra={"enum": [*network.MODES]})]
) -> str:
    """Choose which generations of mobile network the phone may use."""
    # τ² stores an unchecked non-string value, and searches before it reports the failure.
    if not isinstance(mode, str) or mode in network.MODES:
        db.phone["network_mode_preference"] = mode
        network.search_network(db)
        if mode is not None:
            return _append_status_bar(db, f"Preferred Network Mode set to: {_get_network_mode(db)}")
    reason = f"'{mode}' is not a valid option. Please use one of: {', '.join(network.MODES)}"
    return _append_status_bar(db, _reject_call(db, f"Failed to set network mode: {reason}"))


@tools.read
def run_speed_test(db: Telecom) -> str:
    """Measure how fast mobile data is, with a grade from Very Poor to Excellent. It fails with no data."""
    mbps, grade = speed = network.measure_speed(db)
    if speed == network.NO_CONNECTION:
        return f"Speed test failed: {grade}."
    return f"Speed Test Result: {mbps:.2f} Mbps ({grade}). {screen.SPEED_DESCRIPTIONS[grade]}"


@tools.write
def toggle_airplane_mode(db: Telecom) -> str:
    """Flip the airplane mode switch. Turning it on drops the mobile network, Wi-Fi and the VPN."""
    phone = db.phone
    message = _toggle_switch(db, "airplane_mode", "Airplane Mode")
    if phone["airplane_mode"] or phone["wifi_enabled"]:
        network.disconnect_wifi(phone)
    if phone["airplane_mode"]:
        network.disconnect_vpn(phone)
    return _reconnect_and_reply(db, message)


@tools.read
def check_sim_status(db: Telecom) -> str:
    """See whether the SIM card is working, missing or locked."""
    return screen.SIM_STATUS_DESCRIPTIONS[network.get_sim_status(db.phone)]


@tools.write
def reseat_sim_card(db: Telecom) -> str:
    """Take the SIM card out and put it back in."""
    db.phone["sim_card_missing"] = False
    return _reconnect_and_reply(db, "SIM card re-seated successfully.")


@tools.write
def toggle_data(db: Telecom) -> str:
    """Flip the mobile data switch."""
    return _reconnect_and_reply(db, _toggle_switch(db, "data_enabled", "Mobile Data"))


@tools.write
def toggle_roaming(db: Telecom) -> str:
    """Flip the phone's switch for using mobile data abroad."""
    return _reconnect_and_reply(db, _toggle_switch(db, "roaming_enabled", "Data Roaming"))


@tools.read
def check_data_restriction_status(db: Telecom) -> str:
    """See whether Data Saver is on."""
    return f"Data Saver mode is {'ON (limits data usage)' if db.phone['data_saver_mode'] else 'OFF'}."


@tools.write
def toggle_data_saver_mode(db: Telecom) -> str:
    """Flip the Data Saver switch."""
    return _append_status_bar(db, _toggle_switch(db, "data_saver_mode", "Data Saver Mode"))


@tools.read
def check_apn_settings(db: Telecom) -> str:
    """See the access point (APN) that the phone uses, and its address for picture messages."""
    apn = network.get_apn_settings(db.phone, "model_copy")
    return (
        f"Current APN Name: {apn['apn_name']}\n"
        f"MMSC URL (for picture messages): {apn['mmsc_url'] or 'Not Set'}\n"
        "(These are technical settings, usually best left unchanged.)"
    )


@tools.write
def set_apn_settings(db: Telecom, apn_settings: Annotated[ApnSettings, SkipValidation]) -> str:
    """Type in new access point (APN) settings. Any that you leave out go back to their defaults."""
    if not db.has(OBJECTS_VALIDATED):
        apn_settings = coerce_argument(APN_SETTINGS, apn_settings, "APN settings")
    elif isinstance(apn_settings, dict):
        apn_settings = validate_fields(_APN_MODEL, apn_settings)
    db.phone["active_apn_settings"] = apn_settings
    apn = network.get_apn_settings(db.phone, "apn_name")
    return _reconnect_and_reply(db, f"APN settings set to: {apn['apn_name']}")


@tools.write
def reset_apn_settings(db: Telecom) -> str:
    """Have the access point (APN) settings go back to their defaults when the phone next restarts."""
    network.get_apn_settings(db.phone, "reset_at_reboot")["reset_at_reboot"] = True
    return _reconnect_and_reply(db, "APN settings will reset at reboot.")


@tools.read
def check_wifi_status(db: Telecom) -> str:
    """See whether Wi-Fi is on, and which network it has joined."""
    phone = db.phone
    if not phone["wifi_enabled"]:
        return "Wi-Fi is turned OFF."
    if not phone["wifi_connected"]:
        return "Wi-Fi is ON but not connected to any network."
    ssid, signal = phone["wifi_ssid"], phone["wifi_signal_strength"]
    return f"Wi-Fi is ON and connected to '{ssid}'. Signal strength: {signal}."


@tools.write
def toggle_wifi(db: Telecom) -> str:
    """Flip the Wi-Fi switch. It is locked while airplane mode is on."""
    if db.phone["airplane_mode"]:
        return _append_status_bar(
            db, _reject_call(db, "Cannot change Wi-Fi settings while Airplane Mode is ON.")
        )
    if db.phone["wifi_enabled"]:
        network.disconnect_wifi(db.phone)
    return _append_status_bar(db, _toggle_switch(db, "wifi_enabled", "Wi-Fi"))


@tools.read
def check_wifi_calling_status(db: Telecom) -> str:
    """See whether Wi-Fi Calling is on."""
    return f"Wi-Fi Calling is currently turned {format_on_off(db.phone['wifi_calling_enabled'])}."


@tools.write
def toggle_wifi_calling(db: Telecom) -> str:
    """Flip the Wi-Fi Calling switch."""
    return _append_status_bar(db, _toggle_switch(db, "wifi_calling_enabled", "Wi-Fi Calling"))


@tools.read
def check_vpn_status(db: Telecom) -> str:
    """See whether a VPN is connected, and how well its server performs."""
    phone = db.phone
    if phone["vpn_connected"] and phone["vpn_details"]:
        return f"VPN is ON and connected. Details: {_describe_vpn(db, phone['vpn_details'])}"
    if phone["vpn_connected"]:
        return "VPN is ON and connected (no specific details available)."
    if phone["vpn_enabled_setting"]:
        return "VPN is turned ON in settings, but currently not connected."
    return "VPN is turned OFF."


@tools.write
def connect_vpn(db: Telecom) -> str:
    """Connect to your VPN."""
    if db.phone["vpn_connected"]:
        return "VPN already connected."
    db.phone["vpn_connected"], db.phone["vpn_details"] = True, db.vpn_server[USER].copy()
    return _append_status_bar(db, "VPN connected successfully.")


@tools.write
def disconnect_vpn(db: Telecom) -> str:
    """Disconnect from your VPN."""
    if not db.phone["vpn_connected"]:
        return _append_status_bar(db, "No active VPN connection to disconnect.")
    network.disconnect_vpn(db.phone)
    return _append_status_bar(db, "VPN disconnected successfully.")


@tools.read
def check_installed_apps(db: Telecom) -> str:
    """List the apps on the phone."""
    return f"The following apps are installed on the phone: {', '.join(db.phone['app_statuses'])}"


@tools.read
def check_app_status(db: Telecom, app_name: AppName) -> str:
    """Open an app's page in the settings."""
    if (app := db.phone["app_statuses"].get(app_name)) is None:
        return _reject_unknown_app(db, app_name)
    permission_lines = "".join(f"\n   - {name}" for name in _list_granted_permissions(app))
    permissions_text = f" Granted:{permission_lines}" if permission_lines else ": None granted."
    return f"Status for App: {app_name}\n - Permissions{permissions_text}"


@tools.read
def check_app_permissions(db: Telecom, app_name: AppName) -> str:
    """See what an app is allowed to use."""
    if (app := db.phone["app_statuses"].get(app_name)) is None:
        return _reject_unknown_app(db, app_name)
    if granted := _list_granted_permissions(app):
        return f"App '{app_name}' has permission for: {', '.join(granted)}."
    return f"App '{app_name}' currently has no permissions granted."


@tools.write
def grant_app_permission(
    db: Telecom,
    app_name: AppName,
    permission: Annotated[str, Field(description="One of 'sms', 'storage', 'phone' and 'network'.")],
) -> str:
    """Give an app one permission."""
    app, permission = db.phone["app_statuses"].get(app_name), permission.lower()
    if app is None:
        reason = f"App '{app_name}' not found. Cannot grant permission."
    elif permission not in (permissions := get_permissions(app)):
        choices = list(permissions) if db.has(editions.PYTHON_REPR_IN_OUTPUT) else ", ".join(permissions)
        reason = (
            f"Permission '{permission}' not tracked for app '{app_name}', available permissions: {choices}"
        )
    else:
        permissions[permission] = True
        return _append_status_bar(db, f"Success. Permission '{permission}' granted to app '{app_name}'.")
    return _append_status_bar(db, f"Error. {_reject_call(db, reason)}")


@tools.read
def can_send_mms(db: Telecom) -> str:
    """Try whether the messaging app can send a picture message (MMS)."""
    return f"Your messaging app {'can' if network.is_mms_working(db) else 'cannot'} send MMS messages."


@tools.write
def reboot_device(db: Telecom) -> str:
    """Turn the phone off and on again."""
    message = "Restarting network services..."
    if network.get_apn_settings(db.phone, "reset_at_reboot")["reset_at_reboot"]:
        db.phone["active_apn_settings"] = APN_SETTINGS.validate_python({})
        message = f"Resetting APN settings...\n{message}"
    return _reconnect_and_reply(db, message)


@tools.read
def check_payment_request(db: Telecom) -> str:
    """See whether the carrier has asked you to pay a bill."""
    if (request := db.user_surroundings["payment_request"]) is None:
        return "No payment request has been made."
    return f"You have a payment request for bill {request['bill_id']} of {request['amount_due']} USD."


@tools.write
def make_payment(db: Telecom) -> str:
    """Accept the open payment request, which pays that one bill in full."""
    if (request := db.user_surroundings["payment_request"]) is None:
        return _reject_call(db, "You do not have a payment request.")
    request["paid"] = True
    return f"Payment of {request['amount_due']} USD has been made for bill {request['bill_id']}."
