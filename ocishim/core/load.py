"""How busy a container's CPUs are, for the choice `idle`. `node.load` measures it."""

from ..cpulist import NO_CPUS, Cpus

BUSY_SHARE = 0.25


class Load:
    def __init__(self, siblings: dict[int, Cpus]) -> None:
        self.siblings = siblings  # The other threads of each candidate's core.
        self.running = NO_CPUS  # These have a runnable thread now.
        self.own = NO_CPUS  # Here that is the container's. Another's may only be passing by.
        self.realtime = NO_CPUS  # Here it is a real-time one.
        self.shares: dict[int, float] = {}  # How much of the recent past a CPU was not idle.
        self.is_hopeless = False  # On every candidate, an ordinary thread would wait for ever.
        self.sample = ""  # The counters to measure the next exec's shares from.

    def is_busy(self, cpu: int) -> bool:
        return cpu in self.running or self.shares.get(cpu, 0) >= BUSY_SHARE

    def harm(self) -> dict[int, float]:
        """Rank the candidates. Each term outweighs all that follow it."""
        return {
            cpu: 64 * (cpu in self.realtime)
            + 32 * (cpu in self.own)
            + 16 * (cpu in self.running)
            + 8 * self.is_busy(cpu)
            + 4 * bool(others & self.running)
            + 2 * any(map(self.is_busy, others))
            + self.is_busy(cpu) * round(self.shares.get(cpu, 0), 1)
            for cpu, others in self.siblings.items()
        }
