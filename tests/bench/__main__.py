from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import Lab

from .contenders import PEERS, Setup, ours, plain
from .rig import nginx, prepare_process
from .works import WORKS, Bench

parser = ArgumentParser(prog="bench", description="Compares Fusebox with plain Envoy and with other gateways.")
parser.add_argument("--peers", nargs="*", choices=PEERS, default=[])
parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--seconds", type=int, default=3, help="the length of one turn")
arguments = parser.parse_args()

prepare_process()
with TemporaryDirectory() as name, Lab(Path(name)) as lab, nginx(lab.directory) as (healthy, failing):
    starters = {"fusebox": ours, "plain envoy": plain} | {peer: PEERS[peer] for peer in arguments.peers}
    setup = Setup(lab.directory, (healthy, healthy))
    bench = Bench(lab, setup, failing, starters, arguments.rounds, arguments.seconds)
    for work in arguments.works:
        getattr(bench, work)()
