"""The audit: how the node differs from the settings that make a CPU quiet."""

from collections.abc import Iterator

from ..cpulist import Cpus
from ..finding import NOTE, WARNING, Finding
from ..node.host import Host
from ..tuning import table, tuned
from ..tuning.setting import NODE_WIDE, POWER, split_of
from ..tuning.split import Split

# A finding about the boot line has told of these already, with their cause.
_TOLD_BY = {
    table.TICK.id: {"nohz-full-rejected", "nohz-full-not-in-force"},
    table.DOMAINS.id: {"isolcpus-rejected", "isolcpus-differs"},
}
_GROUPS = {NODE_WIDE: "change the whole node", POWER: "cost power"}


def audit(host: Host, isolated: Cpus, told: set[str]) -> Iterator[Finding]:
    split = split_of(host, isolated)
    if not split.isolated or not split.housekeeping:
        return
    offers_profile = tuned.is_installed(host) and tuned.NAME not in tuned.active(host)
    for setting in table.SETTINGS:
        if setting.option or told & _TOLD_BY.get(setting.id, set()):
            continue
        if difference := setting.check(host, split):
            problem, fix = difference
            if offers_profile and setting.profile(host, split):
                fix += " The profile of ocishim configure tuned does so at each boot."
            severity = NOTE if setting.is_trade_off else WARNING
            yield Finding(setting.id, severity, problem, setting.why, fix, setting.stage)
    for option in _GROUPS:
        yield from _group(host, split, option)


def _group(host: Host, split: Split, option: str) -> Iterator[Finding]:
    """One note stands for all settings that are made only on request."""
    settings = (setting for setting in table.SETTINGS if setting.option == option)
    checked = ((setting, setting.check(host, split)) for setting in settings)
    found = [(setting, difference) for setting, difference in checked if difference]
    if not found:
        return
    fixes = [difference.fix for _, difference in found]
    if tuned.is_installed(host):
        fixes = [f"If watch shows the need, run `ocishim configure tuned --write --{option}`."]
    yield Finding(
        option,
        NOTE,
        f"settings that {_GROUPS[option]} are not at their quietest: "
        + ", ".join(difference.problem for _, difference in found),
        " ".join(setting.why for setting, _ in found),
        " ".join(fixes),
    )
