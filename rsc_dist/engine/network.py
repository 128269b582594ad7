"""Choosing the network interface on which the ranks of several machines reach each other."""

import os
import socket

import psutil
import torch.distributed as dist


def choose_gloo_interface() -> dist.Store | None:
    """gloo would listen on the address of the host's name, which on Debian and Ubuntu is a loopback one.

    Each rank takes the interface that leads to the first machine's address, as the last machine resolves it.
    Returns the rendezvous store, which must stay open until the process group has started.
    """
    size, local_size = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    if size <= local_size or "GLOO_SOCKET_IFNAME" in os.environ or "MASTER_ADDR" not in os.environ:
        return None
    store, rank, _ = next(dist.rendezvous("env://"))
    port = int(os.environ["MASTER_PORT"])
    if rank == size - 1:
        store.set("rsc/main_address", _reachable_address(os.environ["MASTER_ADDR"], port))
    own = _source_address(store.get("rsc/main_address").decode(), port)
    for name, addresses in psutil.net_if_addrs().items():
        if own in (one.address for one in addresses):
            os.environ["GLOO_SOCKET_IFNAME"] = name
    return store


def _reachable_address(host: str, port: int) -> str:
    with socket.create_connection((host, port)) as connection:
        return connection.getpeername()[0]


def _source_address(target: str, port: int) -> str:
    """Connecting a datagram socket sends nothing. It only looks up the route."""
    with socket.socket(socket.AF_INET6 if ":" in target else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((target, port))
        return probe.getsockname()[0]
