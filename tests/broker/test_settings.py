import pytest

from cascade_broker.settings import Address, BrokerSettings
from cascade_core.errors import InputError


def test_urls_give_addresses_and_logins():
    settings = BrokerSettings.parse("mqtt://a, mqtts://me:p%40s,s@b,mqtt://[::1]:99", username="u", password="p")
    assert settings.addresses == (
        Address("a", 1883, False, "u", "p"),
        Address("b", 8883, True, "me", "p@s,s"),
        Address("::1", 99, False, "u", "p"),
    )


@pytest.mark.parametrize(
    "url", ["", "localhost", "http://a", "mqtt://", "mqtt://a:0", "mqtt://a:x", "mqtt://u:hunter2/x@a", "u:hunter2@a"]
)
def test_a_bad_url_is_refused_without_showing_a_password(url):
    with pytest.raises(InputError, match="mqtt://HOST") as caught:
        BrokerSettings.parse(url)
    assert "hunter2" not in str(caught.value)


def test_the_password_is_never_printed():
    settings = BrokerSettings.parse("mqtt://me:hunter2@a")
    assert "hunter2" not in f"{settings} {settings!r}"


def test_a_ca_with_a_plain_address_is_refused():
    with pytest.raises(InputError, match="mqtts://"):
        BrokerSettings.parse("mqtt://a", ca="ca.pem")


def test_a_missing_ca_names_the_file(tmp_path):
    with pytest.raises(InputError, match=r"none\.pem"):
        BrokerSettings.parse("mqtts://a", ca=tmp_path / "none.pem").tls_context()
