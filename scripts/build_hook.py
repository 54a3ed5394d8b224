"""Puts the corral binary in the wheel, as a script, so that no Python starts before it."""

import os
import shutil
import subprocess
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The binary is static, so on Linux it suits any C library.
PLATFORMS = {
    "linux amd64": "manylinux2014_x86_64.musllinux_1_1_x86_64",
    "linux arm64": "manylinux2014_aarch64.musllinux_1_1_aarch64",
    "darwin amd64": "macosx_12_0_x86_64",
    "darwin arm64": "macosx_12_0_arm64",
}


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    """Builds for this machine, or for GOOS and GOARCH if they are set.

    CORRAL_AGENTS names the architectures of the clusters that the wheel can submit to. By default
    they are both on macOS, and on Linux its own.
    """

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if shutil.which("go") is None:
            raise SystemExit("building Corral needs Go on PATH; go.mod names the version")
        system, arch = self.go("env", "GOOS", "GOARCH").split()
        target = f"{system} {arch}"
        if target not in PLATFORMS:
            raise SystemExit(f"Corral does not run on {target}; it runs on {', '.join(PLATFORMS)}")
        agents = os.environ.get("CORRAL_AGENTS", "" if system == "linux" else "amd64,arm64")
        programs = {"corral": (system, arch)}
        for other in agents.replace(",", " ").split():
            if f"linux {other}" not in PLATFORMS:
                raise SystemExit(f"CORRAL_AGENTS has {other!r}; it takes amd64 and arm64")
            if ("linux", other) != (system, arch):
                programs[f"corral-linux-{other}"] = "linux", other
        self.folder = tempfile.TemporaryDirectory()
        for name, (system, arch) in programs.items():
            binary = os.path.join(self.folder.name, name)
            flags = "-trimpath", "-ldflags=-s -w", "-o", binary
            self.go("build", *flags, "./cmd/corral", GOOS=system, GOARCH=arch)
            build_data["shared_scripts"][binary] = name
        build_data["tag"] = f"py3-none-{PLATFORMS[target]}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()

    def go(self, *args: str, **variables: str) -> str:
        env = {**os.environ, **variables, "CGO_ENABLED": "0"}
        return subprocess.check_output(["go", *args], cwd=self.root, env=env, text=True)
