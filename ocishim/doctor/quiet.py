"""The audit: how the node differs from the settings that make a CPU quiet."""

from collections.abc import Iterator
from contextlib import suppress

from ..cpulist import Cpus
from ..errors import Refusal
from ..finding import NOTE, WARNING, Finding
from ..node.host import Host
from ..tuning import table, topology, tuned
from ..tuning.setting import NODE_WIDE, POWER, Setting, split_of
from ..tuning.split import Split

INCOMPLETE = "audit-incomplete"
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
    if topology.is_unsplit(host, split):  # Every other fix would send more work to that one CPU.
        yield from _check(host, split, table.HOUSEKEEPING)
        return
    for setting in table.SETTINGS:
        if not setting.option and not told & _TOLD_BY.get(setting.id, set()):
            try:
                yield from _check(host, split, setting)
            except Refusal as error:
                why, fix = (
                    "Not all of the node's settings were checked.",
                    error.hint[:1].upper() + error.hint[1:],
                )
                yield Finding(INCOMPLETE, WARNING, error.problem, why, f"{fix}.")
    for option in _GROUPS:
        yield from _group(host, split, option)


def _check(host: Host, split: Split, setting: Setting) -> Iterator[Finding]:
    if difference := setting.check(host, split):
        problem, fix, is_trade_off = difference
        if _would_last(host) and (setting.is_in_profile or setting.profile(host, split)):
            fix += " The profile of ocishim configure tuned does so at each boot."
        yield Finding(
            setting.id, NOTE if is_trade_off else WARNING, problem, setting.why, fix, setting.stage
        )


def _would_last(host: Host) -> bool:
    """Whether our profile is yet to be made active, and would then stay so."""
    with suppress(Refusal):
        is_new = tuned.is_installed(host) and not tuned.stack(host).is_in_force
        return is_new and not tuned.is_reset_by_ppd(host)
    return False


def _group(host: Host, split: Split, option: str) -> Iterator[Finding]:
    """One note stands for all settings that are made only on request."""
    settings = (setting for setting in table.SETTINGS if setting.option == option)
    checked = ((setting, setting.check(host, split)) for setting in settings)
    found = [(setting, difference) for setting, difference in checked if difference]
    if not found:
        return
    fix = " ".join(difference.fix for _, difference in found)
    if tuned.is_installed(host):
        fix += f" With --{option}, the profile of ocishim configure tuned sets these."
    yield Finding(
        option,
        NOTE,
        f"settings that {_GROUPS[option]} are not at their quietest: "
        + ", ".join(difference.problem for _, difference in found),
        " ".join(setting.why for setting, _ in found),
        f"Change these only if watch shows the need. {fix}",
    )
