"""Ports for the rendezvous of multi-card tests, so that several can run at once."""

import os
import socket
from contextlib import suppress

# Below the ports that the kernel hands to outgoing connections, and below PyTorch's 29500.
_FIRST, _BLOCKS = 20000, 128
_LOOPBACK = "127.0.0.1"
_SIZE = 64
"""Paddle's launchers count upwards from their port, once for each rank."""


class NoPorts(Exception):
    pass


class Rendezvous:
    """A block of free ports, which no other opvet on this machine gives out until `release`."""

    def __init__(self, number: int) -> None:
        """`number` varies the block, since one that was just used may linger in TIME_WAIT."""
        for step in range(_BLOCKS):
            self.port = _FIRST + (os.getpid() + number + step) % _BLOCKS * _SIZE
            self._claim = socket.socket(socket.AF_UNIX)
            with suppress(OSError):
                # An abstract name has no file, and is freed however its holder ends.
                self._claim.bind(f"\0opvet-port-{self.port}")
                for port in range(self.port, self.port + _SIZE):
                    with socket.socket() as probe:
                        probe.bind((_LOOPBACK, port))
                return
            self.release()
        last = _FIRST + _BLOCKS * _SIZE - 1
        raise NoPorts(f"no {_SIZE} ports in a row are free from {_FIRST} to {last}")

    def variables(self) -> dict[str, str]:
        return {
            "MASTER_ADDR": _LOOPBACK,
            "MASTER_PORT": str(self.port),
            "PET_MASTER_PORT": str(self.port),  # torchrun's --master-port.
            "PADDLE_DIST_UT_PORT": str(self.port + 1),
            "FLAGS_START_PORT": str(self.port + _SIZE // 2),
        }

    def release(self) -> None:
        self._claim.close()
