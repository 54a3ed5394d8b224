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
    """Builds for this machine, or for GOOS and GOARCH if they are set."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if shutil.which("go") is None:
            raise SystemExit("building Corral needs Go on PATH; go.mod names the version")
        target = " ".join(self.go("env", "GOOS", "GOARCH").split())
        if target not in PLATFORMS:
            raise SystemExit(f"Corral does not run on {target}; it runs on {', '.join(PLATFORMS)}")
        self.folder = tempfile.TemporaryDirectory()
        binary = os.path.join(self.folder.name, "corral")
        self.go("build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./cmd/corral")
        build_data["shared_scripts"][binary] = "corral"
        build_data["tag"] = f"py3-none-{PLATFORMS[target]}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()

    def go(self, *args: str) -> str:
        env = {**os.environ, "CGO_ENABLED": "0"}
        return subprocess.check_output(["go", *args], cwd=self.root, env=env, text=True)
