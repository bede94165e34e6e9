"""Runs a command beside two Ray nodes, each in a network namespace of its own.

Start it in a private namespace. A virtual cable joins the two, and leads nowhere else.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{HEAD}:6379"


def start_node(address, *flags):
    from fedgenbench.benchmarks.execution.engines import ray_session

    with ray_session.contacting_nobody():
        import ray
        from ray.scripts.scripts import ray_constants, services, start

        ray_constants.ENABLE_RAY_CLUSTER = True
        services.get_node_ip_address = ray.util.get_node_ip_address = lambda *_: address
        common = ["--num-cpus=1", "--disable-usage-stats", f"--object-store-memory={2**27}"]
        start.main([*common, f"--node-ip-address={address}", *flags], standalone_mode=False)


def main(folder, *command):
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # So that none looks for a way out.
    other = subprocess.Popen(["unshare", "-n", "sleep", "3600"])
    while os.readlink(f"/proc/{other.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
        time.sleep(0.05)
    there, node = ["nsenter", "-t", str(other.pid), "-n"], [sys.executable, __file__, "node"]
    cable = ["ip", "link", "add", "here", "type", "veth", "peer", "there", "netns", str(other.pid)]
    subprocess.run(cable, check=True)
    for prefix, name, address in ([], "here", HEAD), (there, "there", OTHER):
        for words in f"addr add {address}/24 dev {name}", f"link set {name} up", "link set lo up":
            subprocess.run([*prefix, "ip", *words.split()], check=True)
    head = ["--head", "--include-dashboard=false", f"--temp-dir={folder}"]
    subprocess.run([*node, HEAD, *head], check=True)
    subprocess.run([*there, *node, OTHER, f"--address={ADDRESS}"], check=True)
    status = subprocess.run([*command, "--engine=ray", f"--ray_address={ADDRESS}"]).returncode
    print(Path("/proc/self/net/dev").read_text())
    return status


if __name__ == "__main__":
    sys.exit(start_node(*sys.argv[2:]) if sys.argv[1] == "node" else main(*sys.argv[1:]))
