"""`ray up deploy/own-machines.yaml` from a laptop onto test hosts, each of which offers one CPU."""

import contextlib
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from hosts import Host, network
from ruamel.yaml import YAML
from support import ROOT, run, started, wait_until

from erc_platform.distributed.connect import QUIET

PROJECT = ["erc_models", "platform", "jobs", "pyproject.toml", "constraints.txt", "README.md"]
LAPTOP, HEAD = 2, 10
RAY = Path(sys.executable).with_name("ray")


@dataclass
class Site:
    folder: Path
    """Every host sees it."""
    laptop: Host
    head: Host
    workers: list[Host]

    def job(self, *words):
        submit = ["env", "RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265", RAY, "job", "submit", *words]
        return self.laptop.command(*submit, cwd=self.folder / "checkout")

    def submit(self, *words, status=0):
        return run(*self.job(*words), status=status)


@contextlib.contextmanager
def launched(folder, data, workers, environment, head_cpus=1):
    (checkout := folder / "checkout").mkdir()
    for name in PROJECT:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, checkout / name)
    environment = {name: value for name, value in QUIET.items() if "WINDOWS" not in name} | environment
    environment |= {"AUTOSCALER_UPDATE_INTERVAL_S": 1, "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": 2**28}
    environment |= {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    with network(folder, [LAPTOP, *range(HEAD, HEAD + 1 + workers)], environment) as (laptop, head, *others):
        with (head.home / ".bashrc").open("a") as file:
            file.write(f"export RAY_OVERRIDE_RESOURCES='{json.dumps({'CPU': head_cpus})}'\n")
        config = YAML(typ="safe", pure=True).load(ROOT / "deploy" / "own-machines.yaml")
        config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "key")}
        config["provider"]["worker_ips"] = [host.address for host in others]
        locations, *_, path = config["setup_commands"]
        locations = locations.replace("/shared/MELD.Raw", "DATA").replace("/shared", str(folder))
        # The hosts cannot reach a package registry, so they borrow this environment.
        borrow = f"ln -sfn {sys.prefix} ~/erc-platform/.venv"
        config["setup_commands"] = [locations.replace("=DATA", f"={data}"), borrow, path]
        (checkout / "own.yaml").write_text(json.dumps(config))

        laptop.run(RAY, "up", "own.yaml", "--yes", "--no-config-cache", cwd=checkout)
        with started(*laptop.command(RAY, "dashboard", "own.yaml", cwd=checkout), log=folder / "tunnel.log") as tunnel:
            total = f"/{workers + head_cpus}.0 CPU"
            wait_until(lambda: total in head.run("sh", "-c", "ray status; true"), tunnel, folder / "tunnel.log")
            yield Site(folder, laptop, head, others)
