"""The status page, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from harness import chain, wait_until

pytestmark = pytest.mark.slow

ADMIN_KEY = "the-admin-key"
HOSTILE = '<img src=x onerror="alert(1)">/</script>?#%'


def is_harmless(line):
    """Chromium's advice on forms, and its note of a 401."""
    return line.type == "verbose" or "Failed to load resource" in line.text


@pytest.fixture
def page(browser):
    """Fails a test in which the script throws, the policy blocks something or anything else is fetched."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: is_harmless(line) or faults.append(line.text))
        page.on("request", lambda request: re.search("/fusebox|/v1/costs", request.url) or faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def providers(module_lab):
    return module_lab.providers("a", "b")


@pytest.fixture(scope="module")
def guarded(module_lab, providers):
    config = chain(*providers, admin_key_env="ADMIN", mount={"prefix": "/llm"}, alerts={"open_for": 0})
    config["breaker"] = {"failure_threshold": 2, "recovery_timeout": "1h", "max_recovery_timeout": "1h"}
    config["targets"][HOSTILE] = {"provider": "b", "model": HOSTILE, "price": {"input": 1, "output": 0}}
    config["routes"][HOSTILE] = {"targets": [HOSTILE]}
    config["tenants"] = {HOSTILE: {"key_env": "TENANT", "budget": {"usd": 50, "per": "day"}}}
    gateway = module_lab.gateway(config, mode="filter_alone", env={"ADMIN": ADMIN_KEY, "TENANT": "the-tenant-key"})
    gateway.key = "the-tenant-key"
    return gateway


def enter(page, key):
    page.get_by_label("Admin key").fill(key)
    page.keyboard.press("Enter")


def sign_in(page, gateway):
    page.goto(f"{gateway.url}/llm/fusebox")
    enter(page, ADMIN_KEY)


def target_row(page, name):
    return page.locator("#targets tr").filter(has=page.locator(".name", has_text=f"{name}-model at"))


def expect_chart(paths, are_drawn):
    """Each poll replaces the paths, and one that is replaced while it is measured has no height."""
    heights = "paths => paths.map(path => path.getBBox().height > 0)"
    wait_until(lambda: paths.evaluate_all(heights) == are_drawn, f"the chart's layers to be {are_drawn}")


def test_it_asks_for_the_key_and_keeps_it_for_the_tab_only(page, guarded):
    page.goto(f"{guarded.url}/llm/fusebox/")
    enter(page, "wrong")
    expect(page.locator("#login-note")).to_have_text("The gateway refused that key.")
    enter(page, "“quoted”")
    expect(page.locator("#login-note")).to_contain_text("ASCII")
    expect(page.locator("main")).to_be_hidden()
    enter(page, f" {ADMIN_KEY} ")
    expect(page.locator("#headline")).to_be_visible()
    page.reload()
    expect(page.locator("#headline")).to_be_visible()
    assert ADMIN_KEY not in page.url + page.content() + str(page.context.storage_state())
    page.get_by_role("button", name="Forget the key").click()
    expect(page.get_by_label("Admin key")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()


def test_it_shows_an_outage_where_its_traffic_went_and_what_that_costs(page, guarded, providers):
    sign_in(page, guarded)
    expect(page.locator("#headline")).to_have_text("Healthy")
    providers[0].once(
        status=500, body=json.dumps({"error": {"message": HOSTILE}}), headers={"request-id": "req_a"}, times=2
    )
    providers[1].once(usage={"input": 1_000_000}, times=3)
    for _ in range(3):
        guarded.chat()
    expect(page.locator("#findings")).to_contain_text(
        f"Its breaker is open (provider_error, HTTP 500). Route * is answered by b.{HOSTILE}"
    )
    expect(target_row(page, "a")).to_contain_text(
        re.compile(r"since \d\d:.*next try in (59 min \d+ s|1 h).*HTTP 500.*req_a")
    )
    expect(page.locator("#history")).to_contain_text(re.compile(r"ongoing.*Target a.*3 failed over to b"))
    expect(page).to_have_title(re.compile("^Degraded"))
    expect(target_row(page, "a").locator("td").nth(4)).to_contain_text("2 in all")
    expect(target_row(page, "b").locator("td").nth(7)).to_contain_text("$3.00")
    expect(page.locator("#tenants")).to_contain_text("$47.00 left of $50.00 a day")
    expect(page.locator("#changes tr").first).to_contain_text("opened: failures in a row, the last one provider_error")
    expect(page.locator("#incidents")).to_contain_text(re.compile(r"for \d+ s.*Target a: Its breaker is open"))
    expect_chart(target_row(page, "a").locator("path"), [True, False])
    expect_chart(target_row(page, "b").locator("path.good"), [True])

    page.once("dialog", lambda dialog: dialog.accept())
    target_row(page, "a").get_by_role("button", name="Close").click()
    expect(target_row(page, "a").locator(".pill")).to_have_text("forced closed")
    assert guarded.chat().headers["x-fusebox-target"] == "a"
    target_row(page, "a").get_by_role("button", name="Auto").click()
    expect(page.locator("#headline")).to_have_text("Healthy")
    expect(page.locator("#alerts")).to_be_hidden()
    expect(page.locator("#last-incident")).to_contain_text("ago")

    providers[0].once(usage={"input": 46_996_000, "output": 0})
    guarded.chat()
    expect(page.locator("#tenants")).to_contain_text(re.compile(r"\$0\.00\d+ left of \$50\.00"))
    page.route("**/status", lambda route: route.abort())
    expect(page.locator("#problem")).to_contain_text("does not answer")
    page.get_by_role("button", name="Forget the key").click()
    expect(page.get_by_label("Admin key")).to_be_visible()
    assert "$" not in page.locator("main").text_content()


def test_names_stay_text_and_forcing_asks_first(page, guarded):
    sign_in(page, guarded)
    row = page.locator("#targets tr").filter(has=page.locator(".name", has_text=HOSTILE))
    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    row.get_by_role("button", name="Open").click()
    assert questions[0].endswith(f"These routes will have no usable target: {HOSTILE}")
    assert guarded.chat(HOSTILE).status_code == 200

    page.once("dialog", lambda dialog: dialog.accept())
    row.get_by_role("button", name="Open").click()
    for part in ("findings", "incidents", "routes", "tenants", "changes"):
        expect(page.locator(f"#{part}")).to_contain_text(HOSTILE)
    expect(page.locator("#headline")).to_have_text("Degraded: no answers on 1 of 2 routes")
    assert guarded.chat(HOSTILE).status_code == 503
    assert page.locator("img").count() == 0
    row.get_by_role("button", name="Auto").click()
    expect(row.locator(".pill")).to_have_text("closed")


def test_its_policy_runs_no_other_script(browser, guarded):
    with browser.new_context() as context:
        page = context.new_page()
        policy = page.goto(f"{guarded.url}/llm/fusebox/").headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        with page.expect_console_message(lambda line: "Content Security Policy" in line.text):
            page.evaluate("document.body.setAttribute('style', 'display: none')")
        assert page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch { return 'refused' } }")


def test_without_a_key_it_is_read_only_fits_a_phone_and_says_when_it_is_stale(page, lab):
    a = lab.provider(status=401)
    config = chain(a)
    del config["targets"]["a"]["price"]
    gateway = lab.gateway(config)
    gateway.chat()
    page.goto(f"{gateway.url}/fusebox/")
    expect(page.locator("#headline")).to_have_text("Down: no route is being answered")
    expect(target_row(page, "a")).to_contain_text(re.compile(r"resting.*next try in \d+ s.*HTTP 401.*unknown"))
    expect(page.locator("#findings")).to_contain_text("Its key was refused")
    expect(page.locator("#tiles")).not_to_contain_text("$")
    expect(target_row(page, "a").get_by_role("button", name="Open")).to_be_disabled()

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    gateway.stop()
    expect(page.locator("#problem")).to_contain_text("The gateway does not answer. What is shown is from")
    expect(page.locator("main")).to_have_class("stale")


@pytest.mark.parametrize(("count", "width"), [(60, 375), (1000, 1280)])
def test_trouble_comes_first_and_within_reach_among_many_targets(page, lab, count, width):
    a, b = lab.providers("a", "b")
    a.always(status=503)
    names = [f"production_europe_west_frontier_model_with_a_long_name_{number:04}" for number in range(count)]
    config = chain(
        a,
        b,
        admin_key_env="ADMIN",
        breaker={"failure_threshold": 1, "recovery_timeout": "1h", "max_recovery_timeout": "1h"},
    )
    config["targets"] = {name: {"provider": "a" if name == names[-1] else "b"} for name in names}
    config["routes"] = {name: {"targets": [name, names[0]]} for name in names[1:]}
    gateway = lab.gateway(config, env={"ADMIN": ADMIN_KEY}, workers=1)
    assert gateway.chat(names[-1]).headers["x-fusebox-target"] == names[0]
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"{gateway.url}/fusebox/")
    enter(page, ADMIN_KEY)
    first = page.locator("#targets tr").first
    expect(page.locator("#headline")).to_have_text(f"Degraded: trouble at 1 of {count} targets")
    expect(first.locator(".name")).to_contain_text(names[-1])
    expect(first.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
    boxes = "[document.documentElement, ...document.querySelectorAll('section')]"
    assert page.evaluate(f"{boxes}.every(it => it.scrollWidth <= it.clientWidth)")
    expect(page.locator("#targets tr")).to_have_count(8)
    page.locator("#more-targets").click()
    expect(page.locator("#targets tr")).to_have_count(58)
    page.get_by_label("Find a target or route").fill("_0057")
    expect(page.locator("#targets .name")).to_contain_text([names[57]])


def open_page(page, gateway, width=1280):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{gateway.url}/fusebox/")
    enter(page, ADMIN_KEY)
    expect(page.locator("#headline")).to_be_visible()


def force(gateway, target, action):
    assert gateway.http.post(
        f"/fusebox/targets/{target}/{action}", headers={"x-fusebox-admin-key": ADMIN_KEY}
    ).is_success


@pytest.mark.parametrize("width", [375, 1280])
def test_the_morning_after_shows_what_failed_for_whom_and_at_what_cost(page, lab, width):
    usage = {"input": 1_000_000, "output": 0}
    a, b = lab.provider("a", usage=usage), lab.provider("b", usage=usage, delay_ms=20)
    config = chain(a, b, admin_key_env="ADMIN", breaker={"failure_threshold": 2}, teams={"search": {}})
    config |= {"tenant_from": {"header": "x-tenant"}, "tenants": {"*": {"team": "search"}}}
    config["targets"]["b"]["price"] = {"input": 3, "output": 0}
    gateway = lab.gateway(config, env={"ADMIN": ADMIN_KEY})
    a.once(status=503, body="<html><body><h1>Try [later](http://x)</h1></body></html>", times=2)
    for tenant in ("ann", "ann", HOSTILE):
        gateway.chat(headers={"x-tenant": tenant})
    open_page(page, gateway, width)
    expect(page.locator("#history")).to_contain_text("ongoing")
    force(gateway, "a", "close")
    gateway.chat(headers={"x-tenant": "bob"})
    force(gateway, "a", "auto")

    incident = page.locator("#history article")
    expect(incident).to_contain_text(re.compile(r"^over[\d:]+ to [\d:]+, \d+ s"))
    expect(incident).to_contain_text("Target a, at its worst: Its breaker is open")
    facts = ["3 saved, 0 lost", "* (3 saved)", f"ann (2 saved), {HOSTILE} (1 saved)", "$6.00 more than usual"]
    expect(incident.locator("dd")).to_have_text(facts)
    captions = ["Requestsin all 4", "Errorsin all 0", "Failoversin all 3", "Latencymean", "Costin all $10.00"]
    expect(page.locator("figcaption")).to_contain_text(captions)
    expect_chart(page.locator("#charts path"), [True, False, True, True, True])
    page.get_by_label("Span of the charts").select_option("Last hour")
    expect(page.locator("#chart-note")).to_contain_text("a bar is 1 min; incidents are purple")
    page.locator("#charts .mark").first.click()
    expect(incident).to_be_in_viewport()

    page.context.grant_permissions(["clipboard-read"])
    incident.get_by_role("button", name="Copy as Markdown").click()
    markdown = page.evaluate("navigator.clipboard.readText()")
    assert re.match(r"## Incident of [\d-]+ [\d:]+ UTC\n\nIt lasted \d+ s, until", markdown)
    assert "- **Requests:** 3 saved, 0 lost\n" in markdown and r"\$6.00 more than usual" in markdown
    assert r"“Try \[later\](http\://x)”" in markdown and not re.search(r"(?<!\\)<", markdown)

    expect(page.locator("#spend tr")).to_have_text([re.compile(r"search4.*\$10\.00")])
    page.get_by_label("Sum the spend by").select_option("By tenant")
    expect(page.locator("#spend .name")).to_have_text(["ann", HOSTILE, "bob"])
    page.get_by_label("Period of the spend").select_option("Last week")
    expect(page.locator("#spend-note")).to_contain_text("Nothing from")
    boxes = "[document.documentElement, ...document.querySelectorAll('section')]"
    assert page.evaluate(f"{boxes}.every(it => it.scrollWidth <= it.clientWidth)")


def test_the_banner_names_the_incident_that_ended_last_and_no_duration_is_cut_short(page, guarded):
    def incident(started, ended, length):
        counts = {"saved": 0, "lost": 0, "routes": [], "tenants": [], "causes": [], "effect": ""}
        return {"started": started, "ended": ended, "duration_ms": length, **counts}

    history = [
        incident("2027-01-01T02:00:00.000Z", "2027-01-01T02:02:59.000Z", 179_000),
        incident("2027-01-01T01:00:00.000Z", "2027-01-01T03:59:10.000Z", 10_750_000),
    ]
    page.route("**/status", lambda route: route.fulfill(json=route.fetch().json() | {"incident_history": history}))
    page.add_init_script(f"sessionStorage.setItem('fusebox-admin-key', '{ADMIN_KEY}')")
    page.goto(f"{guarded.url}/llm/fusebox/")
    expect(page.locator("#last-incident")).to_contain_text("lasted 2 h 59 min")
    expect(page.locator("#history article").first).to_contain_text("2 min 59 s")
    page.unroute_all(behavior="ignoreErrors")


def test_a_double_click_changes_one_target_and_its_row_stays(page, lab):
    gateway = lab.gateway(chain(*lab.providers("a", "b", "c"), admin_key_env="ADMIN"), env={"ADMIN": ADMIN_KEY})
    for target in "bc":
        force(gateway, target, "open")
    open_page(page, gateway)
    names = page.locator("#targets .name")
    expect(names).to_contain_text(["b-model", "c-model", "a-model"])
    target_row(page, "b").get_by_role("button", name="Auto").dblclick(delay=100)
    expect(target_row(page, "b").locator(".pill")).to_have_text("untried")
    expect(target_row(page, "c").locator(".pill")).to_have_text("forced open")
    assert [text[0] for text in names.all_text_contents()] == ["b", "c", "a"]


def test_among_many_the_top_spender_the_cut_off_and_a_providers_trouble_are_plain(page, lab):
    a, b = lab.provider("a", usage={"input": 900_000, "output": 0}), lab.provider("b")
    tenants = {f"small-{number:02}": {"budget": {"usd": 1, "per": "day"}} for number in range(29)} | {"whale": {}}
    config = chain(a, b, admin_key_env="ADMIN", tenants=tenants, tenant_from={"header": "x-tenant"})
    config["targets"] |= {f"more-{number}": {"provider": "ab"[number % 2]} for number in range(58)}
    gateway = lab.gateway(config, env={"ADMIN": ADMIN_KEY})
    for tenant in [*tenants, "whale", "whale", "small-20"]:
        assert gateway.chat(headers={"x-tenant": tenant}).status_code == 200
    force(gateway, "more-1", "open")
    open_page(page, gateway)
    expect(page.locator("#tenants tr").first).to_contain_text("whale")
    expect(page.locator("#tenants tr", has_text="small-20")).to_contain_text("cut off")
    expect(page.locator("#findings")).to_contain_text("Cut off: Tenant small-20 has run out of its budget")
    expect(page.locator("#providers button")).to_have_text(["b: 1 of 30 in trouble", "a: 30 targets"])
    page.locator("#providers button").first.click()
    expect(page.locator("#targets .name small")).to_have_text([re.compile(" at b$")] * 8)
    page.get_by_label("Find a target or route").fill("nothing")
    expect(page.locator("#no-targets")).to_have_text("No target of b matches “nothing”.")
    expect(page.locator("#no-routes")).to_have_text("No route matches “nothing”.")
