"""The dependencies are bounded, and their pins resolve to wheels on each system that the README names."""

import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support import ROOT, run

pytestmark = pytest.mark.download
SYSTEMS = {
    "Debian 12": ("3.11.2", "x86_64-manylinux_2_36"),
    "Linux on Arm": ("3.11.2", "aarch64-manylinux_2_36"),
    "macOS 14": ("3.11", "aarch64-apple-darwin"),
}


def test_every_dependency_is_bounded_at_its_next_breaking_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *(line for extra in project["optional-dependencies"].values() for line in extra)]
    for requirement in (Requirement(line) for line in lines if not line.startswith("erc-platform")):
        bounds = {bound.operator: Version(bound.version) for bound in requirement.specifier}
        assert bounds.keys() == {">=", "<"}, requirement
        if requirement.name != "torchvision":  # It follows torch's bound.
            assert bounds[">="].major > 0 or bounds["<"].major == 0, requirement


def resolve(system, constraints, status=0):
    python, platform = SYSTEMS[system]
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "compile",
        "--quiet",
        "--no-header",
        "--no-annotate",
        "pyproject.toml",
    ]
    command += ["--extra=dev", "--constraint", constraints, "--python-version", python, "--python-platform", platform]
    # That package holds data alone, so installing it from source compiles nothing.
    command += ["--only-binary=:all:", "--no-binary=face-recognition-models"]
    return run(*command, cwd=ROOT, env={"MACOSX_DEPLOYMENT_TARGET": "14.0"}, status=status)


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_package_is_pinned_and_needs_no_compiler(system):
    pins = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").replace(".", "-").split()
    found = resolve(system, "constraints.txt").replace(".", "-").split()
    free = [pin for pin in found if pin not in pins and not pin.startswith(("nvidia-", "cuda-", "triton="))]
    assert len(found) > 100 and [pin.partition("=")[0] for pin in free] == ["cryptography", "setuptools"]


@pytest.mark.parametrize(
    ("system", "pin"), [("Debian 12", "soupsieve==4.1.6"), ("macOS 14", "opencv-python-headless==5.1.0.95")]
)
def test_a_pin_that_would_not_install_is_found(system, pin, tmp_path):
    (tmp_path / "pins.txt").write_text(pin)
    assert pin in resolve(system, tmp_path / "pins.txt", status=1)
