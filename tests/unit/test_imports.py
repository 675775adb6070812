"""Imports point one way, and tests reach private code only through tests/support."""

import ast

from support.launching import CHECKOUT

BASE = {"_core", "_ir", "_runtime"}
BELOW_THE_PIPELINE = BASE | {"_device", "_compile", "_engines", "_cache", "_cache.virtual_files"}
PIPELINE = BELOW_THE_PIPELINE | {"_tracing", "_pipeline"}
FRAMEWORKS = {"_integrations.lightning", "_integrations.accelerate"}  # DataLoader calls these.
PUBLIC = {"_loader", "_building"}
MAY_IMPORT = {
    "_core": set(),
    "_ir": {"_core"},
    "_runtime": BASE,
    "_device": BASE,
    "_compile": BASE,
    "_engines": BASE | {"_device"},
    **dict.fromkeys(["_cache", "_cache.virtual_files"], BELOW_THE_PIPELINE - {"_device"}),
    "_tracing": BASE | {"_device", "_compile", "_cache.virtual_files"},
    "_pipeline": PIPELINE,
    **dict.fromkeys(FRAMEWORKS, BASE),
    **dict.fromkeys(PUBLIC, PIPELINE | FRAMEWORKS),
    "_integrations": PIPELINE | PUBLIC | FRAMEWORKS,
    "_fallback": PIPELINE,
    **dict.fromkeys(
        ["_tools", "fastai", "__init__", "__main__"],
        PIPELINE | PUBLIC | FRAMEWORKS | {"_integrations", "_tools", "_fallback"},
    ),
}


def part_of(names):
    return next((x for x in (".".join(names[:2]), *names[:1]) if x in MAY_IMPORT), None)


def parts_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in ((prefix + alias.name).split(".") for alias in node.names):
                if name[0] == "fastload" and part_of(name[1:]):
                    yield part_of(name[1:])


def test_each_part_imports_only_from_the_layers_before_it():
    package, upward = CHECKOUT / "fastload", []
    for path in package.rglob("*.py"):
        part = part_of(path.relative_to(package).with_suffix("").parts)
        for other in set(parts_imported_by(path)) - {part} - MAY_IMPORT[part]:
            upward.append(f"{path.relative_to(package)} imports {other}")
    assert not upward


def test_only_the_tests_support_imports_private_code():
    tests = [x for x in CHECKOUT.glob("tests/**/*.py") if "support" not in x.parts]
    assert len(tests) > 20
    assert not [x.name for x in tests if any(p.startswith("_") for p in parts_imported_by(x))]
