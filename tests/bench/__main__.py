from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import Lab

from .contenders import PEERS, Setup, ours, plain
from .rig import nginx, prepare_process
from .works import WORKS, Bench

parser = ArgumentParser(prog="bench", description="Compares Fusebox with plain Envoy and with other gateways.")
parser.add_argument("--peers", nargs="*", choices=PEERS, default=[])
parser.add_argument("--built", type=Path, required=True, help="where Cargo has built the two crates of this folder")
parser.add_argument("--baseline", type=Path, help="the prefix of another installation, to compare with")
parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--seconds", type=int, default=3, help="the length of one turn")
arguments = parser.parse_args()

prepare_process()
with TemporaryDirectory() as name, Lab(Path(name)) as lab, nginx(lab.directory) as (healthy, failing, streaming):
    starters = {"fusebox": ours, "plain envoy": plain} | {peer: PEERS[peer] for peer in arguments.peers}
    starters |= {"baseline": partial(ours, prefix=arguments.baseline)} if arguments.baseline else {}
    setup = Setup(lab.directory, (healthy, healthy))
    bench = Bench(lab, setup, failing, streaming, starters, arguments.built, arguments.rounds, arguments.seconds)
    for work in arguments.works:
        getattr(bench, work)()
