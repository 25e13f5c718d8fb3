"""What a kernel can do, by its release string."""


def version_of(text: str) -> tuple[int, ...]:
    """Return the numbers that a version starts with: `6.1.0-9` gives (6, 1, 0)."""
    head = text[: len(text) - len(text.lstrip("0123456789."))]
    return tuple(int(part[:9]) for part in head.split(".") if part)


def remembers_affinity(release: str) -> bool:
    """Whether a task keeps the mask it asked for when it joins a cpuset.

    A plan for a kernel that forgets is right on one that remembers, so doubt counts as no.
    """
    if version_of(release) >= (6, 2):  # da019032819a, "sched: Enforce user requested affinity"
        return True
    # RHEL 9.2 (5.14.0-284) had the backport when OCPBUGS-15102 was filed; see crun PR 1305.
    # Oracle's "el9uek" and ELRepo's kernels have other versions.
    base, _, build = release.partition("-")
    return base == "5.14.0" and ".el9" in build and version_of(build) >= (284,)


def may_have_fair_server(release: str) -> bool:
    """Whether ordinary threads may get time behind a real-time loop, with throttling off."""
    # 557a6bfc662c, "sched/fair: Add trivial fair server". RHEL backports much of the scheduler.
    return not version_of(release) or version_of(release) >= (6, 12) or ".el" in release
