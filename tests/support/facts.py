"""Facts for the pure decision, of machines that the test bed lacks."""

from ocishim.core import argv
from ocishim.core.facts import Caller, Destination, Facts, Isolation, Machine
from ocishim.core.request import Request
from ocishim.core.runtimes import DIRECT, GLIBC, Runtime

VERSIONS = ["runc 1.1.5", "runc 1.2.6", "runc 1.2.8", "runc 1.3.0", "runc 1.5.1"]
VERSIONS += ["crun 1.19", "crun 1.27"]
POSSIBLE = frozenset([*range(8), 190, 191, 192, 1023, 1024])
PROBE = ("exec", "--process", "p", "--detach", "c")


def make_facts(
    version,
    *,
    cpuset,
    isolated,
    mode="definitive",
    choice="first",
    caller=(0,),
    reach=POSSIBLE,
    root_reach=(),
    is_root=True,
    remembers=True,
    nodes=(POSSIBLE,),
    traits=(DIRECT, GLIBC),
    args=PROBE,
    process_text='{"args": ["true"]}',
    config_process=None,
):
    runtime = Runtime(*version.split(), traits)
    return Facts(
        call=argv.parse(runtime.kind, list(args)),
        process_text=process_text,
        request=Request(mode, choice),
        config_process=config_process or {"cwd": "/"},
        bundle_is_shadowed=False,
        runtime=runtime,
        obstacles={},
        machine=Machine(
            sources=[Isolation("nohz_full", frozenset(isolated), "")],
            isolated=frozenset(isolated),
            possible=POSSIBLE,
            nodes=list(map(frozenset, nodes)),
            siblings=frozenset(),
            remembers=remembers,
        ),
        caller=Caller(
            mask=frozenset(caller),
            reach=frozenset({*caller, *reach}),
            root_reach=frozenset(root_reach),
            is_root=is_root,
        ),
        destination=Destination("/cgroup", frozenset(cpuset), is_set=True),
    )
