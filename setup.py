"""Builds the C++ core, with libjpeg-turbo where its headers can be found."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension, build_ext
from setuptools import setup
from setuptools.errors import CompileError, LinkError

# IJG's libjpeg has the same header and library names, but cannot decode a window.
JPEG_PROBE = """
#include <stdio.h>
#include <jpeglib.h>
#if LIBJPEG_TURBO_VERSION_NUMBER < 2000000
#error libjpeg-turbo 2.0 or later is needed
#endif
int main(int count, char** words) { return count > 9 ? jpeg_skip_scanlines(0, 0) : 0; }
"""

MISSING = """
libjpeg-turbo's headers were not found, so Pillow will decode progressive JPEGs, which is slower.
Run scripts/install-libjpeg.sh, or set FASTLOAD_LIBJPEG to its prefix, and install again.
"""

# In the environment it names a prefix, or "none". The core gets it as a macro.
VARIABLE = "FASTLOAD_LIBJPEG"


def candidates() -> list[Path | None]:
    """Prefixes to try, in order. None stands for the compiler's own search path."""
    chosen = os.environ.get(VARIABLE)
    if chosen:
        return [] if chosen == "none" else [Path(chosen).resolve()]
    others = [os.environ.get("CONDA_PREFIX"), "/opt/libjpeg-turbo", "/opt/homebrew/opt/jpeg-turbo"]
    return [None, *(Path(prefix) for prefix in others if prefix and Path(prefix).is_dir())]


class BuildCore(build_ext):
    def build_extensions(self) -> None:
        self.look_for_libjpeg()
        self.force = True  # Timestamps do not show that the headers have been installed since.
        super().build_extensions()

    def look_for_libjpeg(self) -> None:
        for prefix in candidates():
            includes = [str(prefix / "include")] if prefix else []
            folders = [str(path) for path in prefix.glob("lib*")] if prefix else []
            if self.links(includes, folders):
                return self.use(self.extensions[0], includes, folders)
        chosen = os.environ.get(VARIABLE) or "none"
        if chosen != "none":
            sys.exit(f"{VARIABLE}={chosen} has no libjpeg-turbo in include/ and lib/.")
        print(MISSING, file=sys.stderr)

    def links(self, includes: list[str], folders: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "probe.c")
            source.write_text(JPEG_PROBE)
            try:
                objects = self.compiler.compile([str(source)], scratch, include_dirs=includes)
                self.compiler.link_executable(
                    objects, "probe", scratch, libraries=["jpeg"], library_dirs=folders
                )
            except (CompileError, LinkError):
                return False
        return True

    def use(self, core: Any, includes: list[str], folders: list[str]) -> None:
        core.define_macros.append((VARIABLE, "1"))
        core.include_dirs += includes
        if sys.platform == "linux" and (path := self.find_libjpeg(folders)):
            return self.link_by_path(core, path)
        core.libraries.append("jpeg")
        core.library_dirs += folders
        core.runtime_library_dirs += folders

    def link_by_path(self, core: Any, library: Path) -> None:
        # Some torchvision wheels bring an old library under the name libjpeg.so.62, and the first
        # to be loaded serves everyone who asks by that name. So ask by path: the linker records the
        # name that a library gives itself, and this empty one gives itself the real one's path.
        source = Path(self.build_temp, "libjpeg_by_path.c")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text("typedef int nothing;\n")
        alias = str(source.with_suffix(".so"))
        objects = self.compiler.compile([str(source)], self.build_temp)
        self.compiler.link_shared_object(objects, alias, extra_postargs=[f"-Wl,-soname,{library}"])
        core.extra_link_args += ["-Wl,--no-as-needed", alias]

    def find_libjpeg(self, folders: list[str]) -> Path | None:
        """The path of libjpeg.so.N, which outlasts upgrades and the removal of the headers."""
        compiler = shlex.join(self.compiler.compiler_so)  # Its first word may be "ccache".
        default = subprocess.getoutput(f"{compiler} -print-file-name=libjpeg.so")
        for link in [*(Path(folder, "libjpeg.so") for folder in folders), Path(default)]:
            real = link.resolve()
            path = real.with_name(".".join(real.name.split(".")[:3]))
            if path.exists():
                return path
        return None


ParallelCompile().install()
setup(
    ext_modules=[
        Pybind11Extension(
            "fastload._core",
            sorted(str(path) for path in Path("csrc").rglob("*.cpp")),
            depends=sorted(str(path) for path in Path("csrc").rglob("*.h")),
            include_dirs=["csrc"],
            cxx_std=17,
            # A fused multiply-add that the source does not ask for would change the rounding.
            extra_compile_args=["-O3", "-ffp-contract=off", "-Wall", "-Wextra", "-pthread"],
            extra_link_args=["-pthread"],
        )
    ],
    cmdclass={"build_ext": BuildCore},
)
