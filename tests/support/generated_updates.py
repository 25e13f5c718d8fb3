"""Seeded configs and updates of `shared` and `auto` containers, with and without the launcher."""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from ocishim import cpulist
from ocishim.node import procfs
from ocishim.node.host import Host
from ocishim.shim.notes import Notes

from .bed import LAYOUTS, SHOW_MASK, make_realtime, mask_of_pid, seen_cpus, with_cgroups
from .parts import PYTHON, wait_for
from .stubs import script

# What init sees at its first instruction. It then has two children.
INIT = f"""
{{
    {" ".join(SHOW_MASK)}; env | grep -v ^OCISHIM_ | sort; chrt -p $$
    cd /sys/fs/cgroup; cd cpuset; cd ".$(cat /proc/self/cpuset)"; cat cpuset.cpus cpuset*effective*
}} >/dev/seen 2>/dev/null
sleep 600 & sleep 600 & wait
"""
# A text that the config has once, and another way to write it.
ODD_JSON = [
    ('"ociVersion"', '"future": [1e999, -0.0, 1.0E+2], "ociVersion"'),
    ('"FROM=config"', '"FROM=config", "ODD=\\udc80\\u00e9\\/"'),
    ('"cwd"', '"env": ["PATH=/bin", "FIRST=1"], "cwd"'),
    ('"ociVersion"', '"hostname": "a", "hostname": "b", "ociVersion"'),
    ('"hooks"', '"Hooks"'),
    ('"hooks"', '"hooks": {"poststop": []}, "hooks"'),
    ('"resources"', '"Resources"'),
    ("affinity-transition", "affinity\\u002dtransition"),
    ('transition": ', 'transition"\n:\n'),
]
ODD_UPDATES = [
    '{"cpu":{"cpus":"LIST"}}\n',
    '{"cpu":{"cpus":"LIST","future":1e999},"x":"\\udc80"}',
    '{"cpu":{"cpus":"LIST"},"cpu":{"shares":512}}',
    '{"CPU":{"Cpus":"LIST"}}',
    '{"cpu":{"cpus":"LIST"}} and more',
    '{"cpu":{"cpus":"LIST","mems":"99"}}',
    '{"cpu":{"cpus":"LIST,9999"}}',
    '{"cpu":{"shares":512}}',
]
POLICIES = [{"policy": "SCHED_BATCH"}, {"policy": "SCHED_OTHER", "nice": 3}]

# Ends this Python before one of its calls that change anything. The file `step` has its number,
# or names a cpuset that must have been widened by then. A child that ends takes the call with it,
# unless there is a file `alone`.
AFTER_THE_WIDENING = "widened"
_KILLER = """
import posix, sys
steps = {"write", "link", "rename", "unlink", "ftruncate", "sched_setaffinity", "fork", "execve"}
wanted, seen, call = open("FOLDER/step").read().split(), [], posix.getpid()
def is_due():
    if not open("FOLDER/step").read():
        return False
    if wanted[1:]:
        return posix.access(wanted[0], 0) and open(wanted[0]).read().startswith(wanted[1])
    return wanted == [str(len(seen))]
def count(frame, event, function):
    if event == "c_call" and function.__name__ in steps and not seen.append(1) and is_due():
        open("FOLDER/step", "w").close()
        for pid in [call] * (not posix.access("FOLDER/alone", 0)) + [posix.getpid()]:
            posix.kill(pid, 9)
sys.setprofile(count)
"""


def _config(bed, runtime, seed, offer, own, choice):
    dice = random.Random(f"{runtime} {seed}")

    def edit(config):
        config["process"]["args"] = ["sh", "-c", INIT]
        if dice.random() < 0.3:
            config["process"]["scheduler"] = dice.choice(POLICIES)
        pin = f"taskset -pc {dice.choice(sorted(cpulist.parse(own or offer)))} $pid"
        command = 'pid=$(tr -d "\\n " | sed \'s/.*"pid"://; s/,.*//\'); echo ran >>BUNDLE/hooks; '
        hook = {"path": "/bin/sh", "args": ["sh", "-c", command + dice.choice([":", pin])]}
        config["hooks"] = {dice.choice(["prestart", "createRuntime"]): [hook]}

    layout, mode = dice.choice(LAYOUTS), dice.choice(["definitive", "temporary"])
    options = ("--shared-cpus", offer)
    box = bed.prepare(runtime, own, mode, choice, options=options, edit=with_cgroups(layout, edit))
    text = (box.bundle / "config.json").read_text().replace("BUNDLE", str(box.bundle))
    for old, new in dice.sample(ODD_JSON, dice.choice([0, 1, 1, 2])):
        text = text.replace(old, new, 1)
    (box.bundle / "config.json").write_text(text)
    return box


def _start(box):
    """Return what a start shows, and init with its children."""
    try:
        box.start()
    except RuntimeError:
        return "failed", []
    init = box.pid()
    wait_for(lambda: _sleepers(init)[1:], 60, "init's children")
    hooks = box.bundle / "hooks"
    seen = Path(f"/proc/{init}/root/dev/seen").read_bytes(), hooks.exists() and hooks.read_text()
    return seen, [init, *_sleepers(init)]


def _sleepers(init):
    tasks = map(procfs.task, sorted(procfs.children(init)))
    return [task.pid for task in tasks if task and (task.name, task.state) == ("sleep", "S")]


def differences(bed, runtime, seed, offer, lists, rounds, choice="shared"):
    """Return how a container differed from the bare runtime's, and how often it had shared CPUs."""
    dice = random.Random(f"updates {runtime} {seed}")
    own = dice.choice([lists[0]] * 4 + [*lists, None])
    found, shared, history = [], 0, []

    def compare(what, ours, bare):
        if ours != bare:
            config = (boxes[1].bundle / "config.json").read_text()
            found.append(f"{what}: {ours}, not {bare}; after {history} in {config}")

    with ExitStack() as stack:
        boxes = [_config(bed, runtime, seed, offer, own, choice) for _ in range(2)]
        boxes[1].launcher = boxes[1].runtime
        for box in boxes:
            stack.callback(box.remove)
        starts, families = zip(*map(_start, boxes))
        compare("the start", *starts)
        if choice == "auto" and all(families):
            compare("the cpuset", *(box.cpuset() for box in boxes))
            for family in families:
                make_realtime(family[2])
        for _ in range(rounds if all(families) else 0):
            # A kernel that has reset a pin may bring it back later, so each round has its own.
            whole = sorted(cpulist.parse(min(seen_cpus(families[1][0]) - {""})))
            pin = {dice.choice(whole)} if whole[1:] else None
            for family in families if pin else ():
                os.sched_setaffinity(family[2], pin)
            cpus = dice.choice(lists)
            text = dice.choice([ODD_UPDATES[0]] * 6 + ODD_UPDATES).replace("LIST", cpus)
            args = dice.choice([["--resources", "-"]] * 3 + [["--cpuset-cpus", cpus]])
            history.append((pin, args, text))
            if dice.random() < 0.3:
                both = [cpus, dice.choice(lists)]
                history[-1] = pin, "at once", both
                winner = _overlap(boxes[0], both)
                compare("the list", winner, winner if winner in both else both)
                boxes[1].set_cpus(winner)
                pin = None  # What becomes of that depends on their order.
            else:
                if dice.random() < 0.6:
                    boxes[0].probe()
                wide = boxes[0].cpuset()
                calls = [
                    box.call("update", *args, box.id, input=text.encode(), check=False)
                    for box in boxes
                ]
                compare("the status", *(call.returncode for call in calls))
                if calls[0].returncode and cpus == wide:
                    break  # Nothing shows whether it failed before or after it wrote that list.
            compare("the cpuset's files", *(seen_cpus(family[0]) for family in families))
            # A kernel that sees no change keeps a pin, and a hook's pin is like any other.
            if pin and boxes[0].cpuset() != wide:
                compare("a pinned thread", *(mask_of_pid(family[2]) for family in families))
            if "taskset" not in (boxes[1].bundle / "config.json").read_text():
                compare("a thread", *(mask_of_pid(family[1]) for family in families))
            shared += boxes[0].cpuset() != boxes[1].cpuset()
    return found, shared


def _overlap(box, lists):
    """Update to each list at once, beside two probes. Returns the list that the container sees."""
    with ThreadPoolExecutor() as pool:
        updates = [pool.submit(box.set_cpus, cpus) for cpus in lists]
        # The runtime may refuse a probe whose CPU an update has just taken.
        args = [["exec", "--process", box.process_file(), box.id] for _ in range(2)]
        probes = [pool.submit(box.call, *words, check=False) for words in args]
        for call in [*updates, *probes]:
            call.result()
    return min(seen_cpus(box.pid()))


def killing_python(bed):
    """Return the options of a launcher whose Python `harm_by_kills` can end at any step."""
    folder = bed.dir / "killer"
    if not folder.exists():
        folder.mkdir()
        (folder / "step").touch()
        (folder / "code").write_text(_KILLER.replace("FOLDER", str(folder)))
        script(
            folder / "python",
            f'case $7 in *ocishim.shim*) code="$(cat {folder}/code)\n$7"; shift 7\n'
            f'exec {PYTHON} -I -S -B -X utf8 -c "$code" "$@" ;; esac; exec {PYTHON} "$@"',
        )
    return "--python", str(folder / "python")


def harm_by_kills(bed, runtime, offer, lists, steps):
    """Return what was wrong after a kill at each of `steps`, and how many kills there were.

    With one list the `create` is killed, and with two the `update` from the first to the second.
    """
    options, step_file = ("--shared-cpus", offer, *killing_python(bed)), bed.dir / "killer/step"
    found, kills = [], 0
    for step in steps:
        with ExitStack() as stack:
            box = bed.prepare(
                runtime, lists[0], "definitive", "shared", options=options, edit=with_cgroups()
            )
            stack.callback(box.remove)
            stack.callback(step_file.write_text, "")
            if step == AFTER_THE_WIDENING:
                step = f"{box.cpuset_dir}/cpuset.cpus {offer}"
            if lists[1:]:
                box.start()
                step_file.write_text(str(step))
                box.call("update", "--cpuset-cpus", lists[1], box.id, check=False)
                wrong = _after_an_update
            else:
                wrong = _after_a_create
                # The hook counts its own steps, which are more than the launcher's.
                step_file.write_text(str(step))
                with suppress(RuntimeError):
                    box.start()
            if step_file.read_text():
                break
            kills += 1
            found += [f"step {step}: {what}" for what in wrong(box, lists)]
    return found, kills


def harm_by_killed_probes(bed, runtime, offer, own, steps, whom="itself"):
    """The same for the probe that widens an `auto` container, whose init is pinned.

    A kill of `the whole call` may leave work for the next probe. Any other must leave no harm.
    """
    options = ("--shared-cpus", offer, *killing_python(bed))
    step_file, alone = bed.dir / "killer/step", bed.dir / "killer/alone"
    found, kills, pin = [], 0, str(max(cpulist.parse(own)))
    for step in steps:
        with ExitStack() as stack:
            box = bed.container(
                runtime, own, "definitive", "auto", options=options, edit=with_cgroups()
            )
            box = stack.enter_context(box)
            make_realtime(box.pid())
            os.sched_setaffinity(box.pid(), {int(pin)})
            stack.callback(step_file.write_text, "")
            if whom == "itself":
                alone.touch()
                stack.callback(alone.unlink)
            is_late = step == AFTER_THE_WIDENING
            step_file.write_text(f"{box.cpuset_dir}/cpuset.cpus {offer}" if is_late else str(step))
            box.call("exec", "--process", box.process_file(), box.id, check=False)
            if step_file.read_text():
                break
            kills += 1
            with Notes(str(box.state_dir)) as notes:
                notes.lock(60)
            if whom == "itself" and box.sharing()[1:] != ({own}, pin):
                found.append(f"step {step}: the container has {box.sharing()}")
            if (seen := (box.probe(), *box.sharing()[1:])) != (offer, {own}, pin):
                found.append(f"step {step}: the next probe and the container have {seen}")
    return found, kills


def harm_by_a_storm(bed, runtime, offer, lists, rounds):
    """Return what was wrong after updates that overlap and are killed, and an exec."""
    dice, found = random.Random(runtime), []
    options = ("--shared-cpus", offer)
    with bed.container(
        runtime, lists[0], "definitive", "shared", options=options, edit=with_cgroups()
    ) as box:
        began = time.monotonic()
        box.set_cpus(lists[1])
        seconds = time.monotonic() - began
        for number in range(rounds):
            args = [box.argv("update", "--cpuset-cpus", dice.choice(lists), box.id) for _ in "ab"]
            calls = [subprocess.Popen(words) for words in args]
            time.sleep(dice.uniform(0.5, 2.5) * seconds)
            dice.choice(calls).kill()
            for call in calls:
                call.wait(120)
            with Notes(str(box.state_dir)) as notes:  # The runtime may outlive its call.
                notes.lock(60)
            found += [f"round {number}: {what}" for what in _after_an_exec(box, lists)]
    return found


def _after_a_create(box, lists):
    if not box.state_dir.exists():
        box.start()
    if (names := {path.name for path in box.bundle.iterdir()}) - {"config.json", "log.json"}:
        yield f"the bundle has {names}"
    if box.sharing()[1:] != ({lists[0]}, lists[0]):
        yield f"the container has {box.sharing()}"


def _is_right(box, lists):
    _, seen, mask = box.sharing()
    return mask in lists and seen == {mask}


def _after_an_update(box, lists):
    if not _is_right(box, lists) and "shared-cpus-stale" not in box.findings():
        yield f"doctor is silent about {box.sharing()}"
    yield from _after_an_exec(box, lists)


def _after_an_exec(box, lists):
    mask = cpulist.parse(box.probe())
    if not _is_right(box, lists) or (box.state_dir / "ocishim.change").exists():
        yield f"after an exec the container has {box.sharing()}"
    if mask & Host().isolation("nohz_full").cpus:
        yield f"the exec had {sorted(mask)}"
