"""What a kernel or runtime can do is never guessed on the unsafe side."""

import json

import pytest

from ocishim.core.decide import decide
from ocishim.core.kernels import remembers_affinity
from ocishim.core.runtimes import parse_version
from ocishim.node import binary

from ..support.facts import make_facts
from ..support.stubs import script


@pytest.mark.parametrize(
    ("output", "reads_affinity"),
    [
        ("runc version 1.1.5+ds1\ncommit: x", False),
        ("runc version 1.3.0-rc.1", True),
        ("NVIDIA Container Runtime version 1.17\ncommit: x\n\ncrun version 1.19.1", True),
    ],
)
def test_versions(output, reads_affinity):
    assert parse_version(output).reads_affinity is reads_affinity


def test_the_releases_that_can_miss_a_commands_end():
    racy = ["1.3.0-rc.1", "1.3.0", "1.3.5+ds1", "1.4.0", "1.4.1", "1.5.0-rc.1"]
    sound = ["1.1.5", "1.2.9", "1.3.6+ds1", "1.4.2", "1.5.0-rc.2", "1.5.0"]
    assert [v for v in racy + sound if parse_version(f"runc version {v}").may_miss_exit] == racy
    assert not parse_version("crun version 1.4.1").may_miss_exit


def test_a_missing_version_is_unknown():
    assert parse_version("runc version \nspec: 1.0.2") is None


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("6.1.0-59-amd64", False),
        ("6.12.1+deb12", True),
        ("5.14.0-427.el9.x86_64", True),
        ("5.14.0-284.11.1.rt14.296.el9_2.x86_64", True),
        ("5.14.0-162.23.1.el9_1.x86_64", False),
        ("5.15.0-305.176.4.el9uek.x86_64", False),
        ("6.1.120-1.el9.elrepo.x86_64", False),
        ("5.14.0-1059-oem", False),
        ("", False),
    ],
)
def test_kernels(release, expected):
    assert remembers_affinity(release) is expected


@pytest.mark.parametrize(
    ("contents", "highest"),
    [("{help} GLIBC_2.34", 191), ("{help} ld-musl-x86_64.so.1", 63), ("a wrapper, GLIBC_2.34", 63)],
)
def test_crun_is_given_only_what_its_own_c_library_survives(tmp_path, contents, highest):
    text = contents.format(help=binary.HELP_TEXTS["crun"].decode())
    path = script(tmp_path / "crun", f"echo crun version 1.27 # {text}")
    traits = binary.identify(str(path), []).traits
    facts = make_facts("crun 1.27", cpuset={4, 5}, isolated={4, 5}, mode="temporary", traits=traits)
    assert max(decide(facts).outcome.final) == (191 if highest == 191 else 7)
    assert facts.runtime.highest_cpu == highest


@pytest.mark.parametrize(
    ("version", "line", "args", "groups"),
    [
        ("1.5.1", "exec -g 5 c -- true", ["--", "true"], [5, 5]),
        ("1.5.0-rc.1+dev", "exec -g 5 c -- true", ["true"], [5]),
        ("1.6.0", "exec -g 5 -- c -- true", ["--", "true"], [5]),
        ("1.6.0", "exec -g 5 --cwd -- c -- true", ["true"], [5]),
        ("1.6.0", "exec --root /r -g 5 -g 6 c -- -- true", ["--", "true"], [5, 6]),
    ],
)
def test_the_command_line_of_runcs_main_branch(version, line, args, groups):
    facts = make_facts(f"runc {version}", cpuset={4}, isolated={4}, args=line.split())
    process = json.loads(decide(facts).outcome.process_text)
    assert (facts.call.id, process["args"], process["user"]["additionalGids"]) == (
        "c",
        args,
        groups,
    )
    assert facts.call.value("root") == ("/r" if "--root" in line else "")


@pytest.mark.parametrize(("version", "attached"), [("1.5.1", "A=x "), ("1.6.0", "A=x")])
def test_runcs_main_branch_trims_a_value_that_is_attached_to_its_flag(version, attached):
    args = ["exec", "--env=A=x ", "--env", "B=y ", "c", "true"]
    facts = make_facts(f"runc {version}", cpuset={4}, isolated={4}, args=args)
    assert json.loads(decide(facts).outcome.process_text)["env"] == [attached, "B=y "]
