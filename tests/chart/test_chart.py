"""The Helm chart: a real API server takes what it renders, and the real command runs its container's settings.

No pod is run, since there is no kubelet.
"""

import json
import re
import signal
import ssl
import subprocess
from contextlib import suppress

import httpx2
import pytest
import trustme
import yaml

from harness import ROOT, Lab, chain, fault, free_port, programs, system, text_of, wait_until
from harness.fleet import Redis
from harness.keyed import link_swap

CHART = ROOT / "envoy/helm"
GUIDE = (ROOT / "docs/kubernetes.md").read_text()
GUIDES_VALUES = yaml.safe_load(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
EVERYTHING = {
    "envSecret": "variables",
    "fleet": {"secret": "redis"},
    "monitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "podLabels": {"team": "ai"},
    "podAnnotations": {"note": "a: b"},
    "tolerations": [{"operator": "Exists"}],
}
BUDGETED = GUIDES_VALUES | {
    "config": GUIDES_VALUES["config"] | {"tenants": {"app": {"key_env": "APP", "budget": {"usd": 5, "per": "day"}}}}
}
TOKEN = "a-token-for-this-test"


def helm(directory, *args, values):
    (directory / "values.json").write_text(json.dumps(values))
    env = system.environment({"HOME": str(directory), "KUBECONFIG": str(directory / "kubeconfig")})
    argv = [programs.kubernetes("helm"), *args, CHART, "--values", directory / "values.json"]
    return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=120)


def render(directory, values, *args):
    """By kind."""
    rendered = helm(directory, "template", *args, "fusebox", values=values)
    assert rendered.returncode == 0, rendered.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(rendered.stdout)}


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture
def api(lab):
    """A client of an API server on loopback, for which `helm` finds a kubeconfig in the lab's directory."""

    def start(name, *flags):
        with (lab.directory / f"{name}.log").open("wb") as log:
            argv, env = [programs.kubernetes(name), *flags], system.environment()
            process = subprocess.Popen(argv, env=env, cwd=lab.directory, stdout=log, stderr=log)
        lab.on_exit(lambda: (process.kill(), process.wait()))
        return process

    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    urls = {"listen-client": etcd, "advertise-client": etcd, "listen-peer": peer, "initial-advertise-peer": peer}
    start("etcd", f"--initial-cluster=default={peer}", *(f"--{name}-urls={url}" for name, url in urls.items()))
    certificate = lab.tls_flags("127.0.0.1")[1]
    trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.write_to_path(lab.directory / "accounts.pem")
    (lab.directory / "tokens.csv").write_text(f"{TOKEN},test,1,system:masters\n")
    flags = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": certificate,
        "tls-private-key-file": certificate,
        "token-auth-file": "tokens.csv",
        "service-account-issuer": "fusebox-test",
        "service-account-key-file": "accounts.pem",
        "service-account-signing-key-file": "accounts.pem",
        "service-cluster-ip-range": "10.0.0.0/24",
        # No controller runs, so no namespace gets its default account.
        "disable-admission-plugins": "ServiceAccount",
    }
    server = start("kube-apiserver", *(f"--{name}={value}" for name, value in flags.items()))
    url = f"https://127.0.0.1:{port}"
    kubeconfig = {
        "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": lab.ca_file}}],
        "users": [{"name": "it", "user": {"token": TOKEN}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "llm"}}],
        "current-context": "it",
    }
    (lab.directory / "kubeconfig").write_text(json.dumps(kubeconfig))
    with system.http_client(url, trust=ssl.create_default_context(cafile=lab.ca_file)) as client:
        client.headers["authorization"] = f"Bearer {TOKEN}"

        def is_ready():
            assert server.poll() is None, (lab.directory / "kube-apiserver.log").read_text()[-3000:]
            with suppress(httpx2.TransportError):
                return client.get("/readyz").status_code == 200

        wait_until(is_ready, "the API server", 240)
        yield client


def collection(manifest):
    group = "api" if manifest["apiVersion"] == "v1" else "apis"
    plural = re.sub("y$", "ie", manifest["kind"].lower()) + "s"
    return f"/{group}/{manifest['apiVersion']}/namespaces/llm/{plural}"


def test_an_api_server_takes_it_and_a_new_configuration_restarts_no_pod(lab, api):
    def create(path, manifest, **params):
        return api.post(path, json=manifest, params={"fieldValidation": "Strict", **params})

    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    assert create("/api/v1/namespaces", {"metadata": {"name": "llm", "labels": restricted}}).status_code == 201
    # The Prometheus Operator's own definition is not at hand, so this one takes any PodMonitor.
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "metadata": {"name": "podmonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"plural": "podmonitors", "kind": "PodMonitor"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    assert create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).status_code == 201
    wait_until(lambda: api.get("/apis/monitoring.coreos.com/v1/podmonitors").status_code == 200, "the definition")

    for values, count in [(GUIDES_VALUES, 4), (BUDGETED, 5), (GUIDES_VALUES | EVERYTHING, 6)]:
        assert helm(lab.directory, "lint", "--strict", values=values).returncode == 0
        manifests = render(lab.directory, values)
        assert len(manifests) == count
        pod = {"apiVersion": "v1", "kind": "Pod", **manifests["Deployment"]["spec"]["template"]}
        pod["metadata"] = pod["metadata"] | {"name": "it"}
        for manifest in [*manifests.values(), pod]:
            created = create(collection(manifest), manifest, dryRun="All")
            assert created.status_code == 201, created.text
    for wrong, status in [({"hostNetwork": True}, 403), ({"hostNetwrk": True}, 400)]:
        assert create(collection(pod), pod | {"spec": pod["spec"] | wrong}, dryRun="All").status_code == status

    def install(values):
        installed = helm(lab.directory, "upgrade", "--install", "fusebox", values=values)
        assert installed.returncode == 0, installed.stderr
        stored = {
            kind: api.get(f"{collection(manifests[kind])}/fusebox").json() for kind in ("Deployment", "ConfigMap")
        }
        return stored["Deployment"]["spec"], json.loads(stored["ConfigMap"]["data"]["fusebox.json"])

    pods, _ = install(values)
    later_pods, config = install(values | {"config": values["config"] | {"breaker": {"failure_threshold": 9}}})
    assert (later_pods, config["breaker"]) == (pods, {"failure_threshold": 9})

    def volume_of(values):
        pods, _ = install(values)
        [state] = [each for each in pods["template"]["spec"]["volumes"] if each["name"] == "state"]
        return pods["replicas"], "persistentVolumeClaim" in state

    in_fleet = BUDGETED | {"fleet": {"secret": "redis"}}
    assert volume_of(BUDGETED) == (1, True)
    assert "upgrade once with replicas set to 1" in helm(lab.directory, "upgrade", "fusebox", values=in_fleet).stderr
    assert [volume_of(in_fleet | {"replicas": 1}), volume_of(in_fleet)] == [(1, True), (2, False)]


def test_the_guides_configuration_is_valid_written_in_the_values_or_given_as_a_file(tmp_path):
    file = tmp_path / "fusebox.json"
    file.write_text(render(tmp_path, GUIDES_VALUES)["ConfigMap"]["data"]["fusebox.json"])
    assert system.fusebox("check", file).returncode == 0
    from_file = render(tmp_path, {"image": GUIDES_VALUES["image"]}, "--set-file", f"config={file}")
    assert from_file["ConfigMap"]["data"]["fusebox.json"] == file.read_text()


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"image": {}}, "image.repository is required"),
        ({"config": None}, "config is required"),
        ({"config": "{"}, "neither JSON nor YAML"),
        ({"config": {"routes": {}}}, "or set allowAnonymous"),
        (BUDGETED | {"replicas": 2}, "name a Redis in fleet.secret"),
        ({"monitor": {"enabled": True, "from": []}}, "monitor.from cannot be empty"),
    ],
)
def test_values_that_cannot_work_are_refused_with_advice(tmp_path, change, advice):
    assert advice in helm(tmp_path, "template", "fusebox", values=GUIDES_VALUES | change).stderr


@pytest.mark.parametrize("has_fleet", [False, True], ids=["alone", "fleet"])
def test_the_containers_command_serves_follows_its_volumes_and_drains(lab, has_fleet):
    a, b = lab.providers("a", "b")
    mount = {"prefix": "llm/", "hosts": ["*.example.com", "127.0.0.1"]}
    config = chain(a, b, tenants={"team": {"key_env": "TEAM"}}, mount=mount, limits={"max_request_bytes": 1 << 25})
    config["providers"]["b"]["api_key_file"] = "/etc/fusebox/keys/b"
    values = GUIDES_VALUES | EVERYTHING | {"config": config} | ({} if has_fleet else {"fleet": {}})
    manifests = render(lab.directory, values)
    [container] = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]

    gateway = lab.prepare()
    volumes = {each["name"]: gateway.directory / each["name"] for each in container["volumeMounts"]}
    places = {each["mountPath"]: str(volumes[each["name"]]) for each in container["volumeMounts"]}
    ports = {"http": gateway.port, "admin": gateway.admin_port}
    places |= {f"0.0.0.0:{each['containerPort']}": f"127.0.0.1:{ports[each['name']]}" for each in container["ports"]}

    def here(text):
        return re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], text)

    def mount_config(manifests):
        for name, text in manifests["ConfigMap"]["data"].items():
            link_swap(volumes["config"] / name, here(text))

    for volume in volumes.values():
        volume.mkdir()
    mount_config(manifests)
    link_swap(volumes["keys"] / "b", "the-first-key")
    env = {"TEAM": "the-teams-key", "FUSEBOX_MODULE": str(system.shipped_module()), "TMPDIR": here("/tmp")}
    env |= {each["name"]: Redis(lab).url for each in container.get("env", [])}
    lab.launch(gateway, [system.command(), *map(here, container["command"][1:])], env)
    gateway.key, gateway.prefix = env["TEAM"], "/llm"

    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        get = container[probe]["httpGet"]
        headers = {each["name"]: each["value"] for each in get["httpHeaders"]}
        assert gateway.http.get(get["path"], headers=headers).status_code == 200
    [endpoint] = manifests["PodMonitor"]["spec"]["podMetricsEndpoints"]
    scraped = gateway.http.get(f"http://127.0.0.1:{ports[endpoint['port']]}{endpoint['path']}")
    assert "fusebox_breaker_state" in scraped.text
    if has_fleet:
        gateway.wait_for_stat("fusebox_fleet_connected", 1)

    config["routes"]["*"]["targets"].reverse()
    mount_config(render(lab.directory, values))
    wait_until(lambda: text_of(gateway.chat()) == b.answer, "the new configuration")
    link_swap(volumes["keys"] / "b", "the-second-key")
    wait_until(lambda: gateway.chat() and "second" in b.requests()[-1].headers["authorization"], "the new key")

    b.once(fault=fault("reset", "after_text", gate="go"))
    with gateway.open_stream() as stream:
        stream.read_text()
        gateway.stopped = True
        gateway.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "draining" in gateway.log())
        b.release("go")
        assert stream.read_to_end().finished
    assert gateway.process.wait(system.PATIENCE) == 0
    assert (volumes["state"] / "state.json").exists() != has_fleet
