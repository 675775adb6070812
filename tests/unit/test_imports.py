"""Imports point one way, and tests reach private code only through tests/support."""

import ast

from support.launching import CHECKOUT

# A part may import only from the rows above its own.
LAYERS = [
    ["_core"],
    ["_model"],
    ["_runtime"],
    ["_capture"],
    ["_engines"],
    ["_cache"],
    ["_config"],
    ["_fetching"],
    ["_tracing"],
    ["_pipeline", "_building"],
    ["_data_in_hand"],
    ["_iteration", "_explanation"],
    ["_wrapping"],
    ["_session", "_accelerate"],
    ["_loader"],
    ["_fastai"],
    ["_verification"],
    ["_adoption"],
    ["_diagnostics"],
    ["_fastai.callbacks"],
    ["_cli", "fastai"],
    ["__init__", "__main__"],
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def part_of(names):
    return next((x for x in (".".join(names[:2]), *names[:1]) if x in DEPTHS), None)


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
        for other in set(parts_imported_by(path)) - {part}:
            if DEPTHS[other] >= DEPTHS[part]:
                upward.append(f"{path.relative_to(package)} imports {other}")
    assert not upward


def test_only_the_tests_support_imports_private_code():
    tests = [x for x in CHECKOUT.glob("tests/**/*.py") if "support" not in x.parts]
    assert len(tests) > 20
    assert not [x.name for x in tests if any(p.startswith("_") for p in parts_imported_by(x))]
