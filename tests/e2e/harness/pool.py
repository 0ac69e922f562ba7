"""Envoy processes that have compiled the module, lent to one gateway after another.

Nearly all of an Envoy's start is the compiling of the module. V8 keeps the compiled code for as long as any VM uses it,
so a warm Envoy holds one idle VM. The first process of a test run owns them all, and lends them to pytest's workers.
"""

import atexit
import json
import os
import subprocess
import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from multiprocessing.managers import BaseManager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import cast

from . import system
from .gateway import ENVOY_FLAGS
from .system import Json

AWS_ENVIRONMENT = {"AWS_ACCESS_KEY_ID": "AKIDSTATIC", "AWS_SECRET_ACCESS_KEY": "secret-of-aws"}
# Every warm Envoy has these in its environment, so a test can show that they stay out of its configuration.
SECRETS = {"A_KEY": "sk-secret-of-a", "B_KEY": "sk-secret-of-b"}
# The idle VM is the one of the roles that keep no state, which spares each gateway the loading of its own.
SHARED_VM = "fusebox-helpers"
USUAL_WORKERS = 4

_ADDRESS_VARIABLE = "FUSEBOX_TEST_POOL"
# With this many of a kind in use, waiting for one is cheaper than compiling the module again.
_ENOUGH_USUAL, _ENOUGH_OTHERS = 7, 1


@dataclass(frozen=True)
class Kind:
    """What only a new process can change. `settings` is a part of the bootstrap, in JSON."""

    module: Path
    workers: int
    settings: str


@dataclass(frozen=True)
class Loan:
    """An Envoy, which may still be starting. It watches `listeners.json` and `clusters.json` in its directory."""

    kind: Kind
    directory: Path
    admin_port: int
    pid: int


def _bootstrap(kind: Kind, directory: Path, admin_port: int) -> Json:
    vm = {"vm_id": SHARED_VM, "runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": str(kind.module)}}}
    service = {
        "@type": "type.googleapis.com/envoy.extensions.wasm.v3.WasmService",
        "singleton": True,
        "config": {"name": "idle", "root_id": "hold", "vm_config": vm},
    }
    # Otherwise Envoy holds spans back for five seconds.
    runtime = {"name": "quick", "static_layer": {"tracing.opentelemetry.min_flush_spans": 1}}
    bootstrap: Json = json.loads(kind.settings)
    bootstrap["bootstrap_extensions"].append({"name": "envoy.bootstrap.wasm", "typed_config": service})
    return bootstrap | {
        "admin": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": admin_port}}},
        "node": {"id": "test", "cluster": "test"},
        "layered_runtime": {"layers": [runtime]},
        "dynamic_resources": {
            "lds_config": {"path_config_source": {"path": str(directory / "listeners.json")}},
            "cds_config": {"path_config_source": {"path": str(directory / "clusters.json")}},
        },
    }


class Pool:
    def __init__(self) -> None:
        self._files = TemporaryDirectory(prefix="warm-envoys-")
        self._started: list[subprocess.Popen[bytes]] = []
        self._free: dict[Kind, list[Loan]] = defaultdict(list)
        self._borrowers: dict[Loan, int] = {}
        self._waiting: set[int] = set()
        self._change = threading.Condition()
        atexit.register(self._close)

    def borrow(self, kind: Kind, borrower: int) -> Loan:
        """`borrower` is its process id."""
        with self._change:
            self._waiting.add(borrower)
            self._change.notify_all()
            # The time limit is for an Envoy that is never given back.
            self._change.wait_for(lambda: self._free[kind] or self._needs_another(kind), system.PATIENCE)
            self._waiting.remove(borrower)
            loan = self._free[kind].pop() if self._free[kind] else self._start(kind)
            self._borrowers[loan] = borrower
            return loan

    def _needs_another(self, kind: Kind) -> bool:
        holders = [borrower for loan, borrower in self._borrowers.items() if loan.kind == kind]
        enough = _ENOUGH_USUAL if kind.workers == USUAL_WORKERS else _ENOUGH_OTHERS
        is_deadlock = self._waiting.issuperset(holders)
        return len(holders) < enough or is_deadlock

    def give_back(self, loan: Loan) -> None:
        with self._change:
            del self._borrowers[loan]
            self._free[loan.kind].append(loan)
            self._change.notify_all()

    def size(self) -> int:
        return len(self._started)

    def _start(self, kind: Kind) -> Loan:
        directory, admin_port = Path(mkdtemp(dir=self._files.name)), system.free_port()
        for name in ("listeners.json", "clusters.json"):
            (directory / name).write_text('{"resources": []}')
        (directory / "envoy.json").write_text(json.dumps(_bootstrap(kind, directory, admin_port)))
        argv = [system.envoy(), "-c", "envoy.json", "--concurrency", kind.workers, "--drain-time-s", 0, *ENVOY_FLAGS]
        process = system.start(argv, directory, AWS_ENVIRONMENT | SECRETS)
        self._started.append(process)
        return Loan(kind, directory, admin_port, process.pid)

    def _close(self) -> None:
        for process in self._started:
            process.kill()
            process.wait()
        self._files.cleanup()


class _Lender(BaseManager):
    pass


@cache
def pool() -> Pool:
    """The one that a parent process shares, or else this process's own."""
    if _ADDRESS_VARIABLE not in os.environ:
        return Pool()
    address, key = json.loads(os.environ[_ADDRESS_VARIABLE])
    lender = _Lender(address, key.encode())
    lender.connect()
    return cast(Pool, lender.pool())  # type: ignore[attr-defined]


_Lender.register("pool", pool)


def share_pool() -> None:
    """Lends this process's pool to the processes that it starts from now on."""
    pool()
    key = os.urandom(16).hex()
    server = _Lender(authkey=key.encode()).get_server()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ[_ADDRESS_VARIABLE] = json.dumps([server.address, key])
