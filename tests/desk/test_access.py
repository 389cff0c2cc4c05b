import pytest

from edge_agent.desk.access import token_in
from edge_agent.desk.app import create_app
from edge_agent.errors import UserError
from tests.delivery.examples import alert
from tests.desk.rig import TOKEN


def routes(app, method):
    rules = [rule for rule in app.url_map.iter_rules() if method in rule.methods]
    closed = [rule for rule in rules if rule.endpoint not in ("static", "shared_style", "access.login")]
    return [rule.rule.replace("<id>", "a1").replace("<name>", "gw").replace("<sensor>", "gw") for rule in closed]


def test_everything_needs_the_login(rig):
    rig.publish("alerts", alert())
    stranger = rig.app.test_client()
    for token in ("", TOKEN[:-1], "é"):
        assert stranger.post("/login", data={"token": token}).status_code == 403
    for method in ("GET", "POST"):
        addresses = routes(rig.app, method)
        assert len(addresses) >= 6
        for address in addresses:
            assert stranger.open(address, method=method).location.startswith("/login")
    rig.press("/logout")
    rig.page("/", status=303)


def test_a_change_needs_this_login_s_form_from_this_site(rig):
    rig.publish("alerts", alert())
    with rig.client.session_transaction() as session:
        proof = session["proof"]
    for address in routes(rig.app, "POST"):
        for given, site in (
            ("", "same-origin"),
            (proof[::-1], "same-origin"),
            (proof, "same-site"),
            (proof, "cross-site"),
        ):
            form = {"proof": given, "incident": "1/1"}
            assert rig.client.post(address, data=form, headers={"Sec-Fetch-Site": site}).status_code == 403
    assert rig.listed() == ["a1"]


@pytest.mark.parametrize("wanted", ["//a.example", "/\\a.example", "/\t/a.example", "https://a.example", "/incidents"])
def test_the_login_leads_only_to_the_desk(rig, wanted):
    response = rig.client.post("/login", query_string={"next": wanted}, data={"token": TOKEN})
    assert response.location == (wanted if wanted == "/incidents" else "/")


def test_the_cookie(rig):
    for origin in ("http://localhost", "https://localhost"):
        cookie = rig.client.post("/login", data={"token": TOKEN}, headers={"Origin": origin}).headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and ("Secure" in cookie) == ("https" in origin)
    renewed = create_app(rig.desk, "another-token-that-is-long")
    client = renewed.test_client()
    client.set_cookie(renewed.config["SESSION_COOKIE_NAME"], cookie.split(";")[0].split("=", 1)[1])
    assert client.get("/").status_code == 303


def test_the_token_is_private_lasting_and_long(tmp_path):
    path = tmp_path / "token"
    assert token_in(path) == token_in(path) != token_in(tmp_path / "other")
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text("hunter2\n")
    with pytest.raises(UserError, match="under 24 characters"):
        token_in(path)
