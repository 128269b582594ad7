"""Two network namespaces with a cable between them and no other network."""

import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from tests.support.commands import Process
from tests.support.servers import program, wait_for


class Host(NamedTuple):
    address: str
    enter: list[str]
    """The words that run a command on it."""


@contextmanager
def two_hosts():
    """Each lasts as long as a process that holds it, so nothing is left behind."""
    if subprocess.run([program("unshare"), "--net", "true"], capture_output=True).returncode:
        pytest.skip("making a network namespace takes root")
    hold = program("unshare"), "--net", "sh", "-c", "echo ready && exec sleep 900"
    with Process(*hold) as first, Process(*hold) as second:
        wait_for(lambda: all(one.running() and "ready" in one.output for one in (first, second)))
        hosts = [
            Host(f"10.77.0.{number}", [program("nsenter"), f"--net=/proc/{one.child.pid}/ns/net"])
            for number, one in enumerate((first, second), 1)
        ]

        def ip(host, words):
            subprocess.run([*host.enter, program("ip"), *words.split()], check=True)

        ip(hosts[0], f"link add cable0 type veth peer name cable1 netns {second.child.pid}")
        for number, host in enumerate(hosts):
            ip(host, f"address add {host.address}/24 dev cable{number}")
            ip(host, f"link set cable{number} up")
            ip(host, "link set lo up")
        yield hosts
