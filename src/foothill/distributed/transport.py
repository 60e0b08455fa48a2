"""Opens the Gloo connections of one `hccl` group."""

import ipaddress
import os
import socket
import threading
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from foothill import _C
from foothill.distributed import interrupts, rendezvous

_opening_a_device = threading.Lock()


def connect(store: Store, rank: int, size: int, timeout: timedelta) -> Any:
    interrupts.let_ctrl_c_end_futures()
    with _opening_a_device:
        others = _C.listening_addresses()
        device = _open_device(store)
        own = _C.listening_addresses() - others
    fresh, listeners = rendezvous.meet(store, rank, size, timeout, " ".join(own))

    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._timeout = timeout
    options._threads = 1  # They serve Gloo's own collectives: here, one barrier.
    options._devices = [device]
    backend = interrupts.interruptibly(lambda: gloo(fresh, rank, size, options))
    _C.keep_sockets_from_children(set(" ".join(listeners).split()))
    # Otherwise a rank that leaves at once fails those that are still connecting.
    interrupts.interruptibly(backend.barrier().wait)
    return backend


def _open_device(store: Store) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
        return gloo.create_device(interface=interfaces.split(",")[0], lazy_init=False)
    if address := _address_facing(store):
        return gloo.create_device(hostname=address, lazy_init=False)
    return gloo.create_default_device(lazy_init=False)


def _address_facing(store: Store) -> str | None:
    """This host's address on the route to the store, which the other hosts also reach.

    Gloo would take the address of the host's name, and on many machines that is loopback.
    """
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    if not isinstance(store, TCPStore):
        return None
    try:
        routes = socket.getaddrinfo(store.host, store.port, type=socket.SOCK_DGRAM)
        family, kind, protocol, _, destination = routes[0]
        with socket.socket(family, kind, protocol) as probe:
            probe.connect(destination)  # This only picks a route, and sends nothing.
            address = ipaddress.ip_address(probe.getsockname()[0])
    except OSError:
        return None
    return None if address.is_loopback or address.is_link_local else str(address)
