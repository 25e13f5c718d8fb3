"""What `create` does to a config, and `update` to a thread's mask."""

import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from ocishim import cpulist
from ocishim.core import bundle, creation, shared_masks
from ocishim.core.load import Load
from ocishim.core.request import Request
from ocishim.heuristic import CHOICES, eligible_cpus

from ..support.bed import in_pod, process_spec
from ..support.facts import VERSIONS, make_facts

EVERY = frozenset(range(8))
cpus = st.frozensets(st.sampled_from(sorted(EVERY)))
some_cpus = cpus.filter(bool)


@st.composite
def creations(draw):
    isolated = draw(some_cpus)
    own = draw(cpus) & draw(st.sampled_from([isolated, isolated, EVERY]))
    config = {"process": process_spec(["sleep"]), "annotations": {}, "linux": {"cgroupsPath": "/c"}}
    in_pod(draw(st.sampled_from(["app", "app", None])))(config)
    for table, key in draw(st.sets(st.sampled_from(creation.CPUS_KEYS), min_size=1)) if own else ():
        config["linux"].setdefault("resources", {})[table] = {key: cpulist.render(own)}
    if draw(st.booleans()):
        config["hooks"] = {"createRuntime": [{"path": "/bin/true"}]}
    known = make_facts(
        draw(st.sampled_from(VERSIONS)), cpuset=own, isolated=isolated, caller=draw(some_cpus)
    )
    cgroup = creation.NewCgroup(
        "/c",
        draw(cpus | st.just(EVERY)),
        is_unified=draw(st.booleans()),
        systemd=draw(st.sampled_from([None, 0, 239, 252])),
    )
    request = Request("definitive", draw(st.sampled_from(["shared"] * 5 + list(CHOICES))))
    return own, creation.CreateFacts(
        config=config,
        request=request,
        offer=draw(cpus),
        runtime=known.runtime,
        machine=known.machine,
        caller=known.caller,
        cgroup=cgroup,
    )


def planned(facts, text=None):
    text = text or json.dumps(facts.config)
    return bundle.with_plan(text, creation.decide(facts), "taskset", ["hook"])


@given(creations())
def test_only_a_pause_container_gets_another_cpuset_in_its_config(case):
    own, facts = case
    cpuset = creation.named_cpus(json.loads(planned(facts))["linux"].get("resources"))
    assert cpuset == own if own else cpuset <= facts.cgroup.allowed - facts.machine.isolated
    if (plan := creation.decide(facts)).offer:
        assert (facts.request.choice, plan.offer) == ("shared", facts.offer)
    if plan.variables:
        assert plan.variables[0] == f"OCISHIM_CPUS={cpulist.render(own)}"


@given(creations())
def test_a_changed_config_can_be_changed_back(case):
    _, facts = case
    assert json.loads(bundle.without_plan(planned(facts))) == facts.config


ODD = ['"x":1e999', '"x":"\\udc80"', '"x":-0.0,"x":1.0E+2', '"\\u0078":[ "\udc80" ]', '"x":"}\\""']


@given(creations(), st.sampled_from(ODD), st.sampled_from([None, 2]), st.integers(0, 20))
def test_what_is_not_ours_keeps_its_spelling(case, odd, indent, place):
    _, facts = case
    pieces = json.dumps(facts.config, indent=indent).split("{")
    place = 1 + place % (len(pieces) - 1)
    pieces[place] = f"{odd},{pieces[place]}"
    changed = planned(facts, "{".join(pieces) + "\n")
    for text in (changed, bundle.without_plan(changed)):
        assert odd in text and text.endswith("}\n")
    assert json.loads(bundle.without_plan(changed)) == json.loads("{".join(pieces))


class Thread:
    """A thread's mask, for a kernel that remembers what it has asked for or one that does not."""

    def __init__(self, asked, cpuset, remembers):
        self.asked, self.remembers, self.cpuset, self.mask = (
            asked,
            remembers,
            cpuset,
            asked & cpuset,
        )

    def resize(self, cpuset):
        if cpuset != self.cpuset:
            self.mask = (self.asked & cpuset if self.remembers else None) or cpuset
        self.cpuset = cpuset

    def pin(self, mask):
        if mask:
            self.asked, self.mask = mask, mask & self.cpuset


ISOLATED, OFFER = frozenset(range(3, 8)), frozenset({1, 2})
own_lists = st.frozensets(st.sampled_from(sorted(ISOLATED)), min_size=1)


def after_an_update(old, new, asked, remembers):
    kept = OFFER if new <= ISOLATED else frozenset()
    thread = Thread(asked, old | OFFER, remembers)
    change = shared_masks.CpusetChange(
        cpuset=old | OFFER, old=OFFER, new=kept, masks={}, unpinned=old
    )
    if remembers and (spare := shared_masks.spare_cpu(change, new, EVERY - ISOLATED)):
        thread.resize(change.cpuset | spare)
        change.unpinned |= spare
    before = thread.mask
    thread.resize(change.cpuset)
    thread.resize(new | kept)
    thread.pin(shared_masks.mask_after(change, before, thread.mask, new | kept, EVERY))
    return thread.mask


@settings(max_examples=400)
@given(own_lists, own_lists | some_cpus, own_lists, st.booleans())
@example(frozenset({3}), frozenset({2, 3}), frozenset({3}), True)
def test_after_an_update_a_workload_has_the_mask_of_the_bare_runtime(old, new, pin, remembers):
    assert after_an_update(old, new, EVERY - OFFER, remembers) == new
    bare = Thread(pin := pin & old or old, old, remembers)
    bare.resize(new)
    ours = after_an_update(old, new, pin, remembers)
    # An old kernel that sees no change of ours keeps a pin that it would have reset.
    assert ours == bare.mask or (not remembers and new == old | OFFER and ours == pin)


@given(own_lists, own_lists, st.booleans())
def test_after_an_update_an_exec_has_what_it_had(old, new, remembers):
    assert after_an_update(old, new, OFFER, remembers) == OFFER
    assert after_an_update(old, new, EVERY, remembers) == new | OFFER


@given(some_cpus, cpus, cpus, st.dictionaries(st.sampled_from(sorted(EVERY)), st.floats(0, 1)))
def test_idle_takes_a_quiet_cpu_and_else_the_least_harmful(cpuset, running, realtime, shares):
    load = Load({cpu: frozenset({cpu ^ 1}) for cpu in cpuset})
    load.running, load.realtime, load.shares = running | realtime, realtime, shares
    (cpu,) = eligible_cpus(cpuset, EVERY, "idle", harm=load.harm())
    quiet = {one for one in EVERY - running - realtime if shares.get(one, 0) < 0.25}
    quiet_cores = {one for one in quiet if one ^ 1 in quiet}
    assert cpu in (cpuset & quiet_cores or cpuset & quiet or cpuset - realtime or cpuset)


@given(some_cpus, cpus, st.dictionaries(st.sampled_from(sorted(EVERY)), st.floats(0, 1)))
def test_idle_spares_the_containers_own_threads_first(cpuset, own, shares):
    load = Load({cpu: frozenset({cpu ^ 1}) for cpu in cpuset})
    load.running, load.own, load.shares = EVERY, own, shares
    (cpu,) = eligible_cpus(cpuset, EVERY, "idle", harm=load.harm())
    assert cpu in (cpuset - own or cpuset)
