"""Test hosts: each has its own network, processes, mounts and home, and an SSH server. None has a route out."""

import contextlib
import os
import shutil
import subprocess
import uuid

from support import run, started, unavailable, wait_until

SUBNET = "192.0.2"


def require_namespaces():
    if os.geteuid() or not all(map(shutil.which, ("ip", "unshare", "nsenter", "sshd", "ssh", "rsync"))):
        unavailable("needs root, iproute2, OpenSSH and rsync to make test hosts")


class Host:
    def __init__(self, address, home, process):
        self.address, self.home, self.process = address, home, process

    def command(self, *words, cwd=None):
        """`words` as a command within the host, in a login shell."""
        inside = ["nsenter", f"--target={self.process.pid}", "--net", "--mount", "--uts"]
        inside += [f"--pid=/proc/{self.process.pid}/ns/pid_for_children", "env", "-i", f"HOME={self.home}"]
        return [*inside, "bash", "--login", "-c", 'cd "$0" && exec "$@"', cwd or self.home, *words]

    def run(self, *words, cwd=None, status=0):
        return run(*self.command(*words, cwd=cwd), status=status)


@contextlib.contextmanager
def network(folder, numbers, environment):
    """A host at each of these last bytes of an address, all on one bridge. All accept the key `folder/key`."""
    switch = f"erc-{uuid.uuid4().hex[:6]}"
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    with contextlib.ExitStack() as stack:

        def namespace(name):
            run("ip", "netns", "add", name)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            return lambda *words: run("ip", "-n", name, *words)

        on_switch, hosts = namespace(switch), []
        on_switch("link", "add", "bridge0", "up", "type", "bridge")
        for number in numbers:
            on_host, address, home = namespace(name := f"{switch}-{number}"), f"{SUBNET}.{number}", folder / str(number)
            on_switch(
                "link", "add", f"port{number}", "up", "master", "bridge0", "type", "veth", "peer", "eth0", "netns", name
            )
            on_host("address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                on_host("link", "set", device, "up")
            script, log = _boot(home, folder / "key", environment), folder / f"{number}.log"
            isolated = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "bash", "-ec", script]
            process = stack.enter_context(started("ip", "netns", "exec", name, *isolated, log=log))
            wait_until(lambda log=log: "Server listening" in log.read_text(), process, log)
            hosts.append(Host(address, home, process))
        yield hosts


def _boot(home, key, environment):
    home.mkdir()
    # Ray's sockets need a short path, and /run is the host's own.
    exports = "".join(
        f"export {name}='{value}'\n" for name, value in (environment | {"RAY_TMPDIR": "/run/tmp"}).items()
    )
    (home / ".bashrc").write_text(exports)
    (home / ".profile").write_text(". ~/.bashrc\n")
    (home / "passwd").write_text(f"root:x:0:0::{home}:/bin/bash\nsshd:x:100:65534::/run/sshd:/bin/false\n")
    (home / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 host{home.name}\n")  # As Debian's installer does.
    options = f"-o AuthorizedKeysFile={key}.pub -o StrictModes=no -o PidFile=none -o PermitRootLogin=prohibit-password"
    return f"""
        hostname host{home.name}
        mount --bind {home}/passwd /etc/passwd
        mount --bind {home}/hosts /etc/hosts
        mount -t tmpfs -o mode=755 tmpfs /run
        mkdir /run/sshd /run/tmp {home}/tmp
        mount --bind {home}/tmp /run/tmp
        {shutil.which("sshd")} -D -e -f /dev/null -h {key} {options} &
        wait
    """
