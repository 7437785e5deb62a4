"""The user's phone and its surroundings. The defaults describe a working phone."""

from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from taugrid_domains.telecom.carrier_records import DefaultFalse, OptionalText

DefaultTrue = Annotated[bool, Field(default=True)]

SimStatus = Literal["active", "missing", "locked_pin", "locked_puk"]
Technology = Literal["none", "2G", "3G", "4G", "5G"]
NetworkMode = Literal["4g_5g_preferred", "4g_only", "3g_only", "2g_only"]
Signal = Literal["none", "poor", "fair", "good", "excellent"]
Connection = Literal["connected", "searching", "no_service", "emergency_only"]

_ALL_DEFAULTS = Field(default_factory=dict, validate_default=True)
_DEFAULT_APPS = {
    "messaging": {"app_name": "messaging", "permissions": {"sms": True, "storage": True, "phone": True}},
    "browser": {"app_name": "browser", "permissions": {"storage": True, "network": True}},
}
_DEFAULT_COVERAGE = {"2G": "poor", "3G": "fair", "4G": "good", "5G": "excellent"}


@with_config(ConfigDict(extra="forbid"))
class ApnSettings(TypedDict):
    apn_name: Annotated[Literal["internet", "broken"], Field(default="internet")]
    reset_at_reboot: DefaultFalse
    mms_apn: Annotated[str | None, Field(default="mms")]
    mmsc_url: Annotated[str | None, Field(default="http://mms.carrier.com/mms/wapenc")]
    mms_proxy: OptionalText
    mms_port: Annotated[int | None, Field(default=None)]


APN_SETTINGS = TypeAdapter(ApnSettings)


class VpnServer(TypedDict):
    server_address: OptionalText
    protocol: OptionalText
    server_performance: Annotated[
        Literal["unknown", "poor", "fair", "good", "excellent"], Field(default="unknown")
    ]


@with_config(ConfigDict(extra="forbid"))
class Permissions(TypedDict):
    sms: DefaultFalse
    storage: DefaultFalse
    phone: DefaultFalse
    network: DefaultFalse


class App(TypedDict):
    app_name: str
    permissions: Annotated[Permissions, _ALL_DEFAULTS]


@with_config(ConfigDict(extra="forbid"))
class Phone(TypedDict):
    sim_card_status: Annotated[SimStatus, Field(default="active")]
    sim_card_missing: DefaultFalse
    airplane_mode: DefaultFalse
    network_signal_strength: Annotated[Signal, Field(default="good")]
    network_technology_connected: Annotated[Technology, Field(default="5G")]
    network_connection_status: Annotated[Connection, Field(default="connected")]
    battery_level: Annotated[int, Field(default=80)]
    data_enabled: DefaultTrue
    roaming_enabled: DefaultFalse
    network_mode_preference: Annotated[NetworkMode, Field(default="4g_5g_preferred")]
    active_apn_settings: Annotated[ApnSettings, _ALL_DEFAULTS]
    wifi_enabled: DefaultFalse
    wifi_connected: DefaultFalse
    wifi_ssid: OptionalText
    wifi_signal_strength: Annotated[Signal, Field(default="none")]
    wifi_calling_enabled: DefaultFalse
    wifi_calling_mms_over_wifi: DefaultFalse
    data_saver_mode: DefaultFalse
    vpn_enabled_setting: DefaultFalse
    vpn_connected: DefaultFalse
    vpn_details: Annotated[VpnServer | None, Field(default=None)]
    app_statuses: Annotated[dict[str, App], Field(default=_DEFAULT_APPS, validate_default=True)]


class PaymentRequest(TypedDict):
    bill_id: str
    amount_due: float
    paid: DefaultFalse


@with_config(ConfigDict(extra="forbid"))
class Surroundings(TypedDict):
    name: OptionalText
    phone_number: OptionalText
    is_abroad: DefaultFalse
    roaming_allowed: DefaultFalse
    signal_strength: Annotated[
        dict[Technology, Signal],
        AfterValidator(lambda overrides: _DEFAULT_COVERAGE | overrides),
        _ALL_DEFAULTS,
    ]
    mobile_data_usage_exceeded: DefaultFalse
    line_active: DefaultTrue
    payment_request: Annotated[PaymentRequest | None, Field(default=None)]
