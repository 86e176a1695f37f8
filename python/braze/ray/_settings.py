"""The options of serve() and of `braze serve`."""

import dataclasses
import math

MIB = 1 << 20


@dataclasses.dataclass(frozen=True)
class Settings:
    """See docs/scaling.md."""

    host: str = "127.0.0.1"
    port: int = 8000
    device: str | None = None
    replicas: int = 0
    threads: int = 0
    max_batch: int = 32
    max_delay_ms: float = 1.0
    max_request_mib: float = 64.0
    max_pending: int = 256
    max_pending_mib: float = 1024.0
    timeout: float = 60.0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            may_be_zero = name in ("port", "replicas", "threads", "max_delay_ms")
            if isinstance(value, int | float) and not (0 < value < math.inf or (value == 0 and may_be_zero)):
                raise ValueError(f"{name} cannot be {value}")
        if not self.host or self.port > 65535:
            raise ValueError(f"there is no port {self.port} on the host '{self.host}'")
        if self.max_request_mib > self.max_pending_mib:
            raise ValueError("max_request_mib is more than max_pending_mib")
