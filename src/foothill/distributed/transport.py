"""Opens the Gloo connections of one `hccl` group."""

import ipaddress
import os
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore


def connect(store: Store, rank: int, size: int, timeout: timedelta) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._timeout = timeout
    options._threads = 1  # They serve Gloo's own collectives, which are not used.
    if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
        device = gloo.create_device(interface=interfaces.split(",")[0], lazy_init=False)
    elif address := _address_facing(store):
        device = gloo.create_device(hostname=address, lazy_init=False)
    else:
        device = gloo.create_default_device(lazy_init=False)
    options._devices = [device]
    return gloo(store, rank, size, options)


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
