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
        """Return each candidate's rank."""
        ranked = sorted(sorted(self.siblings), key=self._cost)
        return {cpu: rank for rank, cpu in enumerate(ranked)}

    def _cost(self, cpu: int) -> tuple[float, ...]:
        return (
            cpu in self.realtime,
            cpu in self.own,
            cpu in self.running,
            self.is_busy(cpu),
            bool(self.siblings[cpu] & self.running),
            any(map(self.is_busy, self.siblings[cpu])),
            round(self.shares.get(cpu, 0), 1) if self.is_busy(cpu) else 0,
        )
