"""Fails if the modules of a crate depend on each other in a circle.

A module depends on the one that defines a name which it uses, however that name is re-exported.
Declaring a submodule, re-exporting a name and test code do not count. Cargo itself refuses a circle
between crates.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]

NOT_CODE = re.compile(r"""//.*|r#"(?s:.*?)"#|'\\?"'|"(?:\\(?s:.)|[^"\\])*\"""")
TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+(?:;| \{(?s:.*))")
USE = re.compile(r"\buse ([^;<]+);")


def expand(tree: str) -> Iterator[Name]:
    """The paths of a `use` tree."""
    if group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        parts = (
            group[1] + part.strip() for part in group[2].split(",") if part.strip()
        )
        yield from expand(tree[: group.start()] + ",".join(parts) + tree[group.end() :])
    else:
        for path in tree.split(","):
            yield tuple(path.strip().removesuffix("::self").split("::"))


def read(file: Path, folder: Path, module: Name) -> Iterator[tuple[Name, str]]:
    """The code of a module and of its submodules."""
    code = TESTS.sub("", NOT_CODE.sub("", file.read_text()))
    yield module, code
    for child in re.findall(r"\bmod (\w+);", code):
        for candidate in (folder / f"{child}.rs", folder / child / "mod.rs"):
            if candidate.exists():
                yield from read(candidate, folder / child, (*module, child))


def dependencies(root: Path) -> dict[Name, set[Name]]:
    modules = dict(read(root, root.parent, ()))
    imports = {
        module: {path[-1]: path for tree in USE.findall(code) for path in expand(tree)}
        for module, code in modules.items()
    }

    def home(module: Name, path: Name) -> Name | None:
        for index, part in enumerate(path):
            if part in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[part]
            elif (*module, part) in modules:
                module = (*module, part)
            elif (imported := imports[module].get(part, (part,))) != (part,):
                return home(module, imported + path[index + 1 :])
            else:
                return module if index else None
        return module

    def used(module: Name) -> set[Name]:
        code = re.sub(r"\bmod \w+;", "", USE.sub("", modules[module]))
        paths = re.findall(r"(?<![\w.:])(?:\w+(?:::\w+)+|[A-Z]\w*|\w+(?=\())", code)
        homes = (home(module, tuple(path.split("::"))) for path in set(paths))
        return {other for other in homes if other is not None and other != module}

    return {module: used(module) for module in modules}


def main(roots: list[str]) -> int:
    status = 0
    for root in roots:
        try:
            TopologicalSorter(dependencies(Path(root))).prepare()
        except CycleError as error:
            circle = (
                "::".join(("crate", *module)) for module in reversed(error.args[1])
            )
            print(f"{root}: {' uses '.join(circle)}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
