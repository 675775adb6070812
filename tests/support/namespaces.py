"""Two network namespaces, joined by a cable and reachable from nowhere else."""

import contextlib
import subprocess

ADDRESSES = "10.77.0.1", "10.77.0.2"
_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]


def are_available():
    command = [*_UNSHARE, "ip", "link", "add", "one", "type", "veth", "peer", "name", "two"]
    with contextlib.suppress(OSError):
        return not subprocess.run(command, capture_output=True).returncode
    return False


@contextlib.contextmanager
def _held(command):
    """A process that keeps its namespace alive until its input ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "sh", "-c", "echo; cat"], **pipes) as holder:
        holder.stdout.readline()
        yield (
            holder.pid,
            ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"],
        )


@contextlib.contextmanager
def two_nodes():
    """Yields the words that run a command on each. Its interface is named `cable`."""
    with _held(_UNSHARE) as (_, first), _held([*first, "unshare", "--net"]) as (other, second):
        cable = "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", str(other)
        subprocess.run([*first, "ip", *cable], check=True)
        for enter, address in zip((first, second), ADDRESSES, strict=True):
            script = f"address add {address}/24 dev cable\nlink set cable up\nlink set lo up\n"
            subprocess.run([*enter, "ip", "-batch", "-"], input=script.encode(), check=True)
        yield first, second
