"""docs/one-machine.md, as it is written. For a guest with systemd as PID 1."""

import json
import re
import subprocess
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from ocishim.core.request import EXEC_CPUS, TRANSITION

from .bed import SHOW_MASK, mask_of, run
from .engines import DOCKER
from .parts import CHECKOUT, COMPOSE, PODMAN_5, Seen, wait_for
from .stubs import script
from .wholenode import snapshot

FOLDERS = (
    "/etc/containers",
    "/etc/docker",
    "/usr/share/containers",
    "/usr/local/bin",
    "/usr/local/lib",
)
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/run/docker-programs"


def prepare():
    """A health check's timer starts the system's early units, of which this one empties /tmp."""
    Path("/etc/systemd/system/systemd-tmpfiles-setup.service").symlink_to("/dev/null")
    run("systemctl", "daemon-reload")
    # The guest's root is an overlay, on which Podman can't mount another.
    Path("/var/lib/containers").mkdir(exist_ok=True)
    run("mount", "-t", "tmpfs", "tmpfs", "/var/lib/containers")


def _shell(text, **options):
    env = {"PATH": PATH, "HOME": "/root"}
    merged = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return run(
        "sh", "-ec", text, env=env, cwd=CHECKOUT, text=True, timeout=200, **merged, **options
    ).stdout


def _blocks(title):
    page = (CHECKOUT / "docs/one-machine.md").read_text()
    section = re.search(rf"(?ms)^##+ {title}$(.*?)(^##+ |\Z)", page)[1]
    # Emulated, an exec that shares its CPU with the health checks can outlast verify's default.
    section = section.replace("ocishim verify", "ocishim verify --timeout=60")
    return re.findall(r"(?ms)^```sh$(.*?)^```", section)


def _run_section(title):
    return [*map(_shell, _blocks(title))]


@contextmanager
def _podman_5():
    """conda-forge's build has an /etc of its own, but reads its user's files even for root."""
    with ExitStack() as stack:
        run("mount", "-t", "tmpfs", "tmpfs", "/var/lib/containers")  # Podman 4 keeps its store.
        stack.callback(run, "umount", "--lazy", "/var/lib/containers")
        for folder in ("/run/podman-5/.config", "/none", "/etc/containers/systemd"):
            Path(folder).mkdir(parents=True, exist_ok=True)
        Path("/run/podman-5/.config/containers").symlink_to("/etc/containers")
        podman = Path("/usr/local/bin/podman")
        generator = Path("/none/quadlet")  # The guest's systemd looks for generators only there.
        script(podman, f'HOME=/run/podman-5 exec {PODMAN_5} "$@"')
        script(generator, f'PODMAN={podman} exec {PODMAN_5.parents[1]}/libexec/podman/quadlet "$@"')
        stack.callback(podman.unlink)
        stack.callback(generator.unlink)
        # It is built without systemd, so it does not start this timer itself.
        timer = ["--unit=health", "--on-active=5", "--on-unit-inactive=5"]
        timer += ["--timer-property=AccuracySec=1s", "--property=SuccessExitStatus=125"]
        run("systemd-run", *timer, podman, "healthcheck", "run", "feed")
        stack.callback(run, "systemctl", "stop", "health.timer")
        yield


@contextmanager
def _docker(**more):
    """As its package would have set it up, but for the network."""
    if not (programs := Path("/run/docker-programs")).exists():
        programs.mkdir()
        (programs / "docker").symlink_to(DOCKER / "usr/bin/docker")
        (plugins := Path("/root/.docker/cli-plugins")).mkdir(parents=True)
        (plugins / "docker-compose").symlink_to(COMPOSE)
    Path("/etc/docker").mkdir(exist_ok=True)
    config = {
        "data-root": "/run/docker-walk",
        "storage-driver": "vfs",
        "bridge": "none",
        "iptables": False,
        **more,
    }
    Path("/etc/docker/daemon.json").write_text(json.dumps(config, indent=4) + "\n")
    settings = [
        "Type=notify",
        "ExecReload=/bin/kill -s HUP $MAINPID",
        "KillMode=process",
        "Delegate=yes",
    ]
    run(
        "systemd-run",
        "--unit=docker",
        *(f"--property={one}" for one in settings),
        DOCKER / "usr/sbin/dockerd",
    )
    try:
        yield
    finally:
        run("systemctl", "stop", "docker")


_WAYS = {
    "podman run": ("Podman", nullcontext),
    "Quadlet": ("Podman", _podman_5),
    "docker run": ("Docker", _docker),
    "Compose": ("Docker", _docker),
}


def walk(way):
    engine, set_up = _WAYS[way]
    with set_up():
        before = snapshot(*FOLDERS)
        for title in ("Install", f"With {engine}", f"By {way}"):
            _run_section(title)
        health = f"{engine.lower()} inspect --format '{{{{.State.Health.Status}}}}' feed"
        wait_for(lambda: _shell(health).strip() == "healthy", 120, "a health check")
        listed, watched, verified = _run_section("Prove it quiet")
        for block in _blocks(f"Undo it with {engine}")[0 if way == "Quadlet" else -1 :]:
            _shell(block)
        _run_section("Uninstall")
        after = snapshot(*FOLDERS)
    changed = [path for path in before | after if before.get(path) != after.get(path)]
    return Seen(listed=listed, watched=watched, verified=verified, changed_files=changed)


def with_remapped_users(bed):
    """dockerd then keeps its containers in a folder, and a namespace, that have the ids."""
    run("useradd", "--system", "remapped")
    for name in ("subuid", "subgid"):
        with open(f"/etc/{name}", "a") as file:
            file.write("remapped:500000:65536\n")
    with _docker(**{"userns-remap": "remapped"}):
        for title in ("Install", "With Docker"):
            _run_section(title)
        _shell(
            f"tar -cC {bed.rootfs} . | docker import - feed"
        )  # The guide's has no mode for /bin.
        _run_section("By docker run")
        seen = Seen(listed=_shell("ocishim list"))
        _shell("docker stop --time 0 feed")
        seen.undo = _shell("! ocishim configure docker --undo")
        _shell("docker start feed")
        for title in ("Undo it with Docker", "Uninstall"):
            _run_section(title)
    return seen


_USER_BUS = {
    "dbus.socket": "[Socket]\nListenStream=%t/bus\n[Install]\nWantedBy=sockets.target\n",
    "dbus.service": "[Service]\nExecStart=/usr/bin/dbus-daemon --session --address=systemd: "
    "--nofork --nopidfile --systemd-activation\n",
}


@contextmanager
def _user_session():
    """A user's own systemd with the cpuset controller, as logind would start it."""
    run("useradd", "--create-home", "--uid", "2000", "trader")
    for name, text in _USER_BUS.items():
        Path("/etc/systemd/user", name).write_text(text)
    run("install", "-d", "-o", "trader", "-m", "700", "/run/user/2000")
    env = {
        "PATH": PATH,
        "HOME": "/home/trader",
        "XDG_RUNTIME_DIR": "/run/user/2000",
        "USER": "trader",
    }
    Path("/etc/systemd/system/user@2000.service").write_text(
        "[Service]\nUser=trader\nType=notify\nDelegate=cpu cpuset io memory pids\n"
        "Slice=user-2000.slice\nEnvironment=XDG_RUNTIME_DIR=/run/user/2000\n"
        "ExecStart=/lib/systemd/systemd --user\n"
    )
    run("systemctl", "daemon-reload")
    run("systemctl", "start", "user@2000")

    def as_user(*command, **options):
        return run(
            *command, env=env, user=2000, group=2000, extra_groups=[], cwd="/", text=True, **options
        )

    try:
        as_user("systemctl", "--user", "start", "dbus.socket")
        yield lambda *command, **options: as_user(
            "systemd-run", "--user", "--scope", "-q", *command, **options
        )
    finally:
        run("systemctl", "stop", "user@2000")


def rootless(bed):
    """Return an exec's and a health check's mask, `list`'s row, and what the commands say."""
    _shell("python3 -m ocishim install --shared-cpus 1; ocishim configure podman --write")
    with _user_session() as user:
        podman = ["podman", "--storage-driver=vfs", "--runtime", "ocishim"]
        options = ["--name=mine", "--network=none", "--cpuset-cpus=2-3", "--stop-timeout=0"]
        options += [f"--annotation={TRANSITION}=definitive", f"--annotation={EXEC_CPUS}=shared"]
        options += ["--health-cmd", " ".join(SHOW_MASK), "--health-interval=disable"]
        run("cp", "-a", bed.rootfs, rootfs := "/home/trader/rootfs")
        run("chown", "-R", "trader:", rootfs)
        user(*podman, "run", "-d", *options, "--rootfs", rootfs, "sleep", "1000")
        masks = [mask_of(user(*podman, "exec", "mine", *SHOW_MASK).stdout)]
        user(*podman, "healthcheck", "run", "mine")
        (state,) = json.loads(user(*podman, "inspect", "mine").stdout)
        masks.append(mask_of(state["State"]["Health"]["Log"][-1]["Output"]))
        (row,) = json.loads(user("ocishim", "list", "--json").stdout)["containers"]
        warning = json.loads(user("ocishim", "explain", "--json", "mine").stdout)["warning"]
        user(*podman, "stop", "mine")
        said = _shell("ocishim configure podman --undo || ocishim uninstall")
        user(*podman, "start", "mine")
        user(*podman, "rm", "--force", "mine")
    _shell("ocishim configure podman --undo")
    wait_for(lambda: "Removed" in _shell("ocishim uninstall"), 60)
    return Seen(masks=masks, row=row, warning=warning, said=said)
