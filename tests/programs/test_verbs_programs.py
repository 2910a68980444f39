"""Third-party verbs programs. The cases are in shell, which the VM shares."""

from __future__ import annotations

import subprocess

import pytest
from sandbox import HERE, Sandbox


def list_cases(script: str) -> list[str]:
    return subprocess.check_output([HERE / script, "--list"], text=True).splitlines()


@pytest.mark.parametrize("case", list_cases("without-module"))
def test_without_the_module(sandbox: Sandbox, case: str) -> None:
    sandbox.run(sandbox.prefix / "programs/without-module", sandbox.prefix, case)


@pytest.mark.parametrize("case", list_cases("clients"))
def test_client(sandbox: Sandbox, case: str, request: pytest.FixtureRequest) -> None:
    variables = {}
    if "from_conda" in case:
        variables["CONDA_DIRECTORY"] = str(request.getfixturevalue("conda"))
    if "in_own_network" in case and sandbox.run("unshare", "-rn", "true", status=None).returncode:
        pytest.skip("this system lets no unprivileged user make a network namespace")
    sandbox.run(sandbox.prefix / "programs/clients", sandbox.prefix, case, **variables)
