"""flit, which also installs stub_smoke_test.pth into site-packages."""

import shutil
import sysconfig
from pathlib import Path

from flit_core.buildapi import build_editable, build_wheel

__all__ = ["build_editable", "build_wheel"]

site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": "build"}))
site_packages.mkdir(parents=True, exist_ok=True)
for file in Path().glob("stub_smoke_test.*"):
    shutil.copy(file, site_packages)
