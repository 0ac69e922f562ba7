"""The CPU time of a request, with few and with many tenants, targets and waiting requests."""

from contextlib import ExitStack
from hashlib import sha256
from statistics import median

from harness import Gateway, Json, Lab, fault, flood, question, wait_until

from .rig import cpu_seconds

REQUESTS = 3000
# The number of tenants, of targets and of waiting requests.
SIZES = {
    "few of each": (2, 2, 2),
    "5,000 tenants": (5000, 2, 2),
    "1,000 targets": (2, 1000, 2),
    "5,000 waiting requests": (2, 2, 5000),
}


def _config(url: str, tenants: int, targets: int, waiting: int) -> Json:
    budget = {"usd": 10**6, "per": "day"}
    config: Json = {
        "providers": {"p": {"base_url": url}},
        "targets": {f"m{number}": {"provider": "p", "max_concurrency": 100} for number in range(targets)},
        "routes": {
            "open": {"targets": ["m0"]},
            "full": {"targets": ["m1"], "queue": {"size": waiting, "timeout": 500}},
        },
        "tenants": {
            f"t{number}": {"key_sha256": sha256(f"t{number}".encode()).hexdigest(), "budget": budget}
            for number in range(tenants)
        },
        "default_price": {"input": 1, "output": 2},
        "timeouts": {"response": 500},
        "admin_key_env": "ADMIN_KEY",
    }
    config["targets"]["m1"]["max_concurrency"] = 1
    return config


def _fill_queue(gateway: Gateway, waiting: int, clients: ExitStack) -> None:
    gateway.key = "t0"
    for _ in range(1 + waiting):
        clients.enter_context(gateway.pending("full"))
    admin = {"authorization": "Bearer admin"}
    wait_until(lambda: gateway.http.get("/fusebox/status", headers=admin).json()["waiting"] == waiting)


def _microseconds(gateway: Gateway, route: str, key: str, status: int) -> float:
    before = cpu_seconds(gateway.process.pid)
    answers = flood(gateway, REQUESTS, 16, lambda _: question(model=route), lambda _: key)
    assert {answer.status for answer in answers} == {status}
    return (cpu_seconds(gateway.process.pid) - before) / REQUESTS * 1e6


def measure(lab: Lab, rounds: int) -> list[dict[str, float]]:
    """For a request that is answered, and for one that finds the queue full. The first round only warms up."""
    provider = lab.provider()
    provider.for_model("m1").always(fault=fault("stall", "before_headers"))
    gateways = {}
    with ExitStack() as clients:
        for name, sizes in SIZES.items():
            config, args = _config(provider.url, *sizes), ["--access-log", "off"]
            gateways[name] = lab.gateway(config, own_process=True, workers=1, args=args, env={"ADMIN_KEY": "admin"})
            clients.callback(gateways[name].stop)
            _fill_queue(gateways[name], sizes[2], clients)
        figures = []
        for work in [("open", "t1", 200), ("full", "t0", 429)]:
            runs = [{name: _microseconds(each, *work) for name, each in gateways.items()} for _ in range(1 + rounds)]
            figures.append({name: median(run[name] for run in runs[1:]) for name in gateways})
    return figures
