"""Debian 13 with SELinux enforcing, with AppArmor, and locked down. systemd starts the engines."""

import re
from contextlib import contextmanager

import pytest

from ocishim.core.request import EXEC_CPUS, TRANSITION

from ..conftest import require
from ..support import hardened, machines
from ..support.guest import Guest
from ..support.hardened import sh

pytestmark = pytest.mark.long
engines = pytest.mark.parametrize("engine", hardened.ENGINES)

# A probe's mask, the workload's mask, and what the container reads as its cpuset.
BARE = [["2-3"] * 3, ["2-3"] * 3, ["3"] * 3]
SHARED = ["1", "2-3", "2-3"]
OURS = [SHARED, SHARED, ["1", "3", "3"], ["1", "3", "3"]]
OF_CRUN, OF_RUNC = "/usr/local/bin/ocishim-crun", "/usr/local/bin/ocishim-runc"
DROP_INS = "/etc/containers/containers.conf.d"


@contextmanager
def booted(machine, packages):
    require(machine.disk)
    with Guest(machine, None) as guest:
        guest.run(hardened.set_up, packages["deb"], seconds=400)
        yield lambda *args, **options: guest.run(*args, seconds=600, **options)


def command_in(text):
    return re.search("`(.*?)`", text)[1]


def assert_runs_as_bare(node, engine, **options):
    bare = node(hardened.life, engine, "", **options)
    node(hardened.install, engine)
    ours = node(hardened.life, engine, "ocishim", has_upgrade=True, **options)
    print(f"denials with the bare runtime: {bare.denials}; with ocishim: {ours.denials}")
    assert (bare.probes, ours.probes) == (BARE, OURS)
    assert "Refreshed /usr/local/bin/ocishim-" in ours.upgrade
    assert ours.denials <= bare.denials
    return ours


class TestSelinux:
    @pytest.fixture(scope="class")
    def guest(self, packages):
        with booted(machines.SELINUX, packages) as node:
            assert node(sh, "getenforce").out == "Enforcing"
            yield node

    @pytest.fixture
    def node(self, guest):
        guest(hardened.use_policy, "module")
        yield guest
        guest(hardened.reset)

    @pytest.fixture
    def without_module(self, guest):
        guest(hardened.use_policy, "bare")
        yield guest
        guest(hardened.reset)

    @engines
    def test_a_container_under_auto(self, node, engine):
        assert ":container_t:" in assert_runs_as_bare(node, engine).label
        assert node(hardened.mislabelled, "/usr/local", "/etc/container?") == ""
        assert not {"launcher-denied", "sharing-denied"} & node(hardened.findings).keys()

    def test_the_hook_the_gate_and_verify(self, node):
        node(hardened.install, "containerd")
        node(hardened.denials)
        shared = node(hardened.start, "containerd", notes={EXEC_CPUS: "shared"})
        assert node(hardened.probe, shared.name) == SHARED
        notes = {TRANSITION: "temporary", EXEC_CPUS: "shared"}
        gated = node(hardened.start, "containerd", notes=notes)
        assert node(hardened.probe, gated.name) == ["1-3", "2-3", "2-3"]
        assert node(hardened.denials) == set()
        assert "execs-unplaced" not in node(hardened.findings)
        verified = node(hardened.verify, shared.name)
        assert (verified.err, verified.denials) == ("", set())
        assert verified.report["verdict"] == "pass"

    def test_podman_is_refused_until_the_module_is_loaded(self, without_module):
        node = without_module
        node(sh, "ocishim install --auto --runtime /usr/bin/crun")
        refusal = node(sh, "ocishim configure podman --write", check=False)
        assert refusal.status == 2 and "SELinux does not let conmon run" in refusal.err
        assert node(sh, f"ls {DROP_INS}", check=False).status

        # As an earlier release would have left it.
        node(sh, "setenforce 0; ocishim configure podman --write; setenforce 1")
        with pytest.raises(RuntimeError, match=": 126: "):
            node(hardened.start, "podman")
        node(sh, command_in(node(hardened.findings)["launcher-denied"]["mend"]))
        assert "launcher-denied" not in node(hardened.findings)
        assert node(hardened.probe, node(hardened.start, "podman").name) == SHARED

    def test_a_label_that_the_third_releases_upgrade_has_lost(self, node, third_release):
        node(hardened.install, "podman")
        container = node(hardened.start, "podman")
        node(sh, f"cd /host{third_release} && python3 -B -m ocishim install --runtime crun --force")
        with pytest.raises(RuntimeError):
            node(hardened.probe, container.name)
        assert "restorecon" in node(hardened.findings)["launcher-denied"]["mend"]
        node(sh, f"cp -a {OF_CRUN} /var/tmp/lost")
        node(hardened.install, "podman")
        assert node(hardened.probe, container.name) == SHARED

        node(sh, f"chcon --reference /var/tmp/lost {OF_CRUN}")
        assert "SELinux does not let" in node(hardened.verify, container.name).report["problems"][0]
        node(sh, command_in(node(hardened.findings)["launcher-denied"]["mend"]))
        assert node(hardened.verify, container.name).report["verdict"] == "pass"

    def test_an_upgrade_that_would_lose_a_label_changes_nothing(self, node):
        path = "/usr/local/bin/ocishim-mine"
        node(sh, "ocishim install --auto --runtime /usr/bin/crun --name ocishim-mine")
        node(sh, f"chcon --reference /usr/bin/crun {path} && ocishim configure podman --write")
        container, before = node(hardened.start, "podman"), node(sh, f"ls -iZ {path}")
        refusal = node(sh, "ocishim install --refresh", check=False)
        assert (refusal.status, node(sh, f"ls -iZ {path}")) == (2, before)
        node(sh, f"{command_in(refusal.err)} && ocishim install --refresh")
        assert node(hardened.probe, container.name) == SHARED

    def test_a_nosuid_mount_keeps_conmon_from_its_transition(self, node):
        label = "system_u:object_r:bin_t:s0"
        node(sh, f"mkdir /srv/a && mount -t tmpfs -o nosuid,rootcontext={label} tmpfs /srv/a")
        node(sh, "ocishim install --runtime /usr/bin/crun --prefix /srv/a")
        path = "/srv/a/bin/ocishim-crun"
        node(sh, f"chcon -R {label} /srv /srv/a && chcon --reference /usr/bin/crun {path}")
        refusal = node(sh, f"ocishim configure podman --write --launcher {path}", check=False)
        node(sh, "restorecon /srv")
        assert "its mount is nosuid" in refusal.err
        with pytest.raises(RuntimeError, match=": 126: "):
            node(hardened.start, "podman", path)

    @pytest.mark.parametrize("may_mount", [False, True])
    def test_without_the_module_containerd_falls_back(self, without_module, may_mount):
        """With the boolean alone it could widen the cpuset, but not keep the workload off that."""
        node = without_module
        node(sh, f"setsebool container_mounton_non_security {int(may_mount)}")
        try:
            assert "does not let" in node(hardened.install, "containerd")
            container = node(hardened.start, "containerd")
            own, *workload = node(hardened.probe, container.name)
            found = node(hardened.findings)
        finally:
            node(sh, "setsebool container_mounton_non_security 0")
        assert own in ("2", "3") and workload == ["2-3", "2-3"]
        assert "SELinux" in found["shared-cpus-missing"]["problem"]
        assert "container_mounton_non_security" in found["shared-cpus-missing"]["mend"]
        assert command_in(found["sharing-denied"]["mend"]).startswith("semodule -i /usr/local/")

    def test_the_view_of_the_third_release_becomes_readable(self, node, third_release):
        old = f"env -C /host{third_release} python3 -B -m ocishim"
        node(hardened.install, "containerd", "--shared-cpus 1", old)
        notes = {TRANSITION: "definitive", EXEC_CPUS: "shared"}
        container = node(hardened.start, "containerd", notes=notes)
        assert "denied" in node(hardened.probe, container.name)
        node(hardened.upgrade)
        assert node(hardened.probe, container.name) == SHARED

    def test_the_charts_launcher(self, without_module):
        node = without_module
        assert "OcishimRestartNeeded" in node(hardened.run_the_charts_installer)
        assert node(hardened.mislabelled, "/opt/ocishim/*", "/etc/containerd") == ""
        node(hardened.restart_containerd)
        assert node(hardened.probe, node(hardened.start, "containerd").name)[0] in ("2", "3")

    def test_a_prefix_that_containerd_may_not_run(self, node):
        node(sh, "ocishim install --prefix /srv/a")
        command = "ocishim configure containerd --default --launcher /srv/a/bin/ocishim-runc"
        refusal = node(sh, command, check=False)
        assert "nothing is changed: SELinux does not let containerd run" in refusal.err
        assert node(sh, "cat /etc/containerd/config.toml").out == hardened.CONFIG.strip()

    def test_the_unit_of_watch(self, node):
        seen = node(hardened.start_the_unit_of_watch)
        assert (seen.state, seen.restarts) == ("active", 0), seen.said


class TestApparmor:
    @pytest.fixture(scope="class")
    def guest(self, packages):
        with booted(machines.APPARMOR, packages) as node:
            yield node

    @pytest.fixture
    def node(self, guest):
        yield guest
        guest(hardened.reset)

    @engines
    def test_a_container_under_auto_with_a_user_namespace(self, node, engine):
        ours = assert_runs_as_bare(node, engine, userns=True)
        assert ours.label.endswith("(enforce)") and ours.uid == 101000

    def test_a_containerd_whose_profile_forbids_the_launcher(self, node):
        rules = "file, capability, network, unix, signal, ptrace, deny /usr/local/bin/** x,"
        head = "profile strict /usr/bin/containerd flags=(attach_disconnected)"
        node(sh, f"echo '{head} {{ {rules} }}' >/var/tmp/profile")
        node(sh, "apparmor_parser /var/tmp/profile && ocishim install")
        try:
            node(hardened.restart_containerd)
            refusal = node(sh, "ocishim configure containerd", check=False)
        finally:
            node(sh, "apparmor_parser --remove /var/tmp/profile")
            node(hardened.restart_containerd)
        assert f"AppArmor does not let containerd run {OF_RUNC}" in refusal.err

    def test_hidepid(self, node):
        node(sh, "mount -o remount,hidepid=2,gid=50 /proc")
        try:
            blind = node(hardened.start_the_unit_of_watch)
            fix = re.search(r"SupplementaryGroups=\d+", blind.said)[0]
            mended = node(hardened.start_the_unit_of_watch, fix)
            doctor = node(sh, "setpriv --bounding-set=-sys_ptrace ocishim doctor", check=False)
        finally:
            node(sh, "mount -o remount,hidepid=0 /proc")
        assert (blind.state, blind.restarts) == ("failed", 0) and "hidepid=" in blind.said
        assert (mended.state, mended.restarts) == ("active", 0), mended.said
        assert "[proc-hidden]" in doctor.out


def test_lockdown(packages):
    with booted(machines.LOCKED_DOWN, packages) as node:
        assert node(sh, "mountpoint /sys/kernel/tracing", check=False).status
        refusal = node(sh, "ocishim watch --seconds 1", check=False)
        assert refusal.status == 2 and "lockdown is confidentiality" in refusal.err
        assert node(sh, "umount /sys/kernel/security; ocishim watch", check=False) == refusal
        assert not re.search("Oops|BUG", node(sh, "dmesg").out)

        node(sh, "mount -t securityfs none /sys/kernel/security")
        node(sh, "mount -t tracefs none /sys/kernel/tracing")
        unit = node(hardened.start_the_unit_of_watch)
        assert (unit.said, unit.state, unit.restarts) == (refusal.err, "failed", 0)

        node(hardened.install, "podman")
        container = node(hardened.start, "podman")
        assert node(hardened.probe, container.name) == SHARED
        assert node(hardened.verify, container.name).err == refusal.err
        assert node(hardened.findings)["kernel-locked-down"]["severity"] == "note"
