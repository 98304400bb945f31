"""Writes a package that holds one working method."""

import keyword
import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from fslbench.errors import UserError, unknown
from fslbench.files import PathLike, atomic_write, ensure_writable
from fslbench.registry import installed
lazy from fslbench.protocols.own.description import family_name

FIRST_PROTOCOLS = {
    "noisy-labels": "digits-sym50",
    "multiclass": "glyphs-multiclass-1shot",
    "episodic": "glyphs-5way1shot",
}
RESERVED = ("all", "tuned")  # words of `sweep` and `compare`


def new_plugin(name: str, family: str = "noisy-labels", out: PathLike | None = None) -> Path:
    """Write an installable package with a method called `name`, a test and a README. Returns its folder."""
    if (kind := str(family_name(family))) not in FIRST_PROTOCOLS:
        raise unknown("family", family, FIRST_PROTOCOLS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name) or len(name) > 60:
        raise UserError(f"{name!r} cannot name a method; use up to 60 letters, digits and hyphens, as in my-method")
    words = re.split("[-_]", name)
    module, folder = "_".join(["fslbench", *words]).lower(), Path(out or name).expanduser()
    if name.lower() in (*installed().classes["method"], *RESERVED) or find_spec(module):
        raise UserError(f"the name {name!r} is taken; choose another")
    if folder.is_dir() and any(folder.iterdir()):
        raise UserError(f"the folder {folder} is not empty; choose another with --out")
    title = "".join(word[0].upper() + word[1:] for word in words)
    values = {
        "name": name,
        "module": module,
        "package": module.replace("_", "-"),
        "Class": title + ("Method" if keyword.iskeyword(title) or title in ("Field", "Params") else ""),
        "protocol": FIRST_PROTOCOLS[kind],
    }
    templates = {f"{module}/__init__.py": kind, f"tests/test_{module}.py": "test"}
    for target, template in (templates | {"pyproject.toml": "pyproject", "README.md": "readme"}).items():
        text = files(__package__).joinpath("templates", f"{template}.txt").read_text(encoding="utf-8")
        ensure_writable((folder / target).parent, "--out")
        with atomic_write(folder / target) as file:
            file.write(Template(text).substitute(values).encode())
    return folder
