"""Certificates and CA bundles that are renewed without a restart."""

import socket
import ssl
from pathlib import Path

import pytest
import trustme

from harness import chain, fusebox, text_of, wait_until
from harness.keyed import link_swap, rename_over, steady_load


def in_place(path, text):
    path.write_text(text)


def served_name(gateway, lab):
    with (
        socket.create_connection(("127.0.0.1", gateway.port)) as plain,
        ssl.create_default_context(cafile=lab.ca_file).wrap_socket(plain, server_hostname="127.0.0.1") as secure,
    ):
        return dict(secure.getpeercert()["subjectAltName"])["DNS"]


@pytest.mark.parametrize(
    ("mode", "replace"),
    [pytest.param("run", in_place, marks=pytest.mark.slow), ("full", link_swap), ("full", rename_over)],
)
def test_a_certificate_and_a_bundle_rotate_under_load_with_no_failed_request(lab, mode, replace):
    secure, spare = lab.provider("secure", tls_names=["127.0.0.1"]), lab.provider("spare")
    own, bundle = (lab.directory / name / "file.pem" for name in ("own", "bundle"))
    for path in (own, bundle):
        path.parent.mkdir()

    def renew(name):
        replace(own, Path(lab.tls_flags("127.0.0.1", name)[1]).read_text())

    renew("old.test")
    replace(bundle, trustme.CA().cert_pem.bytes().decode())
    config = chain(secure, spare, breaker={"failure_threshold": 10**6, "error_rate_threshold": 1})
    config["providers"]["secure"]["ca_file"] = str(bundle)
    args = ["--tls-cert", str(own), "--tls-key", str(own)]
    args += [] if mode == "run" else ["--sds-dir", str(lab.directory / "sds")]
    gateway = lab.gateway(config, mode=mode, args=args, tls=True, open_admin=True)
    assert mode != "run" or f"serving https://127.0.0.1:{gateway.port}/v1" in gateway.log()
    assert (served_name(gateway, lab), text_of(gateway.chat())) == ("old.test", spare.answer)

    def failed_rotations():
        return sum(gateway.envoy_stats(r"sds\..*\.key_rotation_failed").values())

    with steady_load(gateway.chat) as replies:
        replace(own, "")
        replace(bundle, "")
        wait_until(lambda: failed_rotations() >= 2, "Envoy to refuse both empty files")
        assert (served_name(gateway, lab), text_of(gateway.chat())) == ("old.test", spare.answer)
        renew("new.test")
        replace(bundle, Path(lab.ca_file).read_text())
        wait_until(lambda: served_name(gateway, lab) == "new.test", "the new certificate")
        wait_until(lambda: text_of(gateway.chat()) == secure.answer, "the new bundle")
    assert {reply.status_code for reply in replies} == {200}
    assert "BEGIN" not in gateway.read_admin("/config_dump")


@pytest.mark.slow
def test_run_does_not_start_with_a_certificate_or_a_bundle_that_is_none(lab):
    garbage = lab.directory / "garbage.pem"
    garbage.write_text("not PEM")
    config = chain(lab.provider("a", tls_names=["127.0.0.1"]))
    gateway = lab.prepare(config)
    ran = fusebox("run", gateway.config_file, *gateway.addresses(), "--tls-cert", garbage, "--tls-key", garbage)
    assert ran.returncode == 1 and "Envoy" in ran.stderr.splitlines()[-1]

    config["providers"]["a"]["ca_file"] = str(garbage)
    ran = fusebox("run", lab.prepare(config).config_file, *gateway.addresses())
    assert ran.returncode == 1 and "holds no certificate" in ran.stderr
