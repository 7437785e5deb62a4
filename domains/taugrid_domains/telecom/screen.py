"""The text that the phone displays."""

from taugrid_domains.telecom.phone_records import Phone, Signal, SimStatus

SIM_STATUS_DESCRIPTIONS: dict[SimStatus, str] = {
    "active": "Your SIM card is active and working.",
    "missing": "No SIM card detected in the phone.",
    "locked_pin": "The SIM card is locked with a PIN code.",
    "locked_puk": "The SIM card is locked with a PUK code.",
}
SPEED_DESCRIPTIONS = {
    "Very Poor": "Connection is very slow. Basic web browsing might be difficult.",
    "Poor": "Connection is slow. Web browsing may be sluggish, streaming difficult.",
    "Fair": "Connection is okay for web browsing and some standard definition streaming.",
    "Good": "Connection is good for most activities, including HD streaming.",
    "Excellent": "Connection is very fast.",
}
_SIGNAL_ICONS: dict[Signal, str] = {
    "none": "📵 No Signal",
    "poor": "📶¹ Poor",
    "fair": "📶² Fair",
    "good": "📶³ Good",
    "excellent": "📶⁴ Excellent",
}


def format_on_off(setting: bool) -> str:
    return "ON" if setting else "OFF"


def format_yes_no(setting: bool) -> str:
    return "Yes" if setting else "No"


def format_status_bar(phone: Phone) -> str:
    technology, ssid = phone["network_technology_connected"], phone["wifi_ssid"]
    radio_on = not phone["airplane_mode"]
    on_network = radio_on and technology != "none"
    has_data = on_network and phone["data_enabled"]
    icons = [
        (radio_on, _SIGNAL_ICONS[phone["network_signal_strength"]]),
        (not radio_on, "✈️ Airplane Mode"),
        (on_network, technology),
        (radio_on, "📱 Data Enabled" if has_data else "📵 Data Disabled"),
        (has_data and phone["data_saver_mode"], "🔽 Data Saver"),
        (
            phone["wifi_enabled"] and phone["wifi_connected"],
            f"📡 Connected to {ssid}" if ssid else "📡 Enabled",
        ),
        (phone["vpn_connected"], "🔒 VPN Connected"),
        (True, f"🔋 {phone['battery_level']}%"),
    ]
    return "Status Bar: " + " | ".join(icon for is_visible, icon in icons if is_visible)
