import ast
import graphlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = {
    "library": "covey",
    "blocks": "covey.blocks",
    "diagrams": "covey.diagrams",
    "scripts": "covey.scripts",
}
MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for folder, package in LAYERS.items()
    for path in (ROOT / folder).rglob("*.py")
    if not {"examples", "benchmarks"} & {*path.relative_to(ROOT).parts}
}
ORDER = [
    *(
        "core",
        "layout",
        "graph",
        "model",
        "solvers",
        "engine",
        "stock",
        "hierarchy",
        "bdsim_engine",
        "results",
    ),
    *("modeling", "simulation", "metrics", "shapes", "plots", "drawing", "studies", "analysis"),
]
ANALYSIS = {f"covey.analysis.{part}": n for n, part in enumerate(["graph", "linear", "criteria", "design"])}
UPWARD = {("covey.modeling.diagram", "covey.drawing")}  # `bd.draw()` loads the drawing code when it is called


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("covey"):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def layer(module):
    return list(LAYERS).index(MODULES[module].relative_to(ROOT).parts[0])


def test_imports_run_one_way():
    trees = {
        module: ast.parse(path.read_text("utf-8")) for module, path in MODULES.items() if module != "covey"
    }
    assert [
        (a, b) for a, tree in trees.items() for b in imported(ast.walk(tree)) if layer(b) > layer(a)
    ] == []
    needs = {module: set(imported(tree.body)) for module, tree in trees.items()}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) >= len(trees)  # raises on a cycle


def package(module):
    return module.split(".")[1]


def test_each_package_imports_only_those_before_it():
    library = {module: path for module, path in MODULES.items() if module != "covey" and layer(module) == 0}
    assert set(map(package, library)) == set(ORDER)
    found = {
        (module, other)
        for module, path in library.items()
        for other in imported(ast.walk(ast.parse(path.read_text("utf-8"))))
        if other != "covey"
        if ORDER.index(package(other)) > ORDER.index(package(module))
        or ANALYSIS.get(other.rpartition(".")[0], 0) > ANALYSIS.get(module.rpartition(".")[0], len(ANALYSIS))
    }
    assert found == UPWARD


def test_the_mathematics_and_the_compiled_engine_load_without_bdsim():
    below = ORDER[: ORDER.index("stock")]
    modules = [module for module in MODULES if module != "covey" and package(module) in below]
    script = f"import sys, {', '.join(modules)}; print('bdsim' in sys.modules)"
    assert run(sys.executable, "-c", script).strip() == "False"


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert set(listed) == {module for module, path in MODULES.items() if path.name == "__init__.py"}


def test_the_dependencies_are_what_the_source_imports():
    nodes = [node for path in MODULES.values() for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    used = {name.partition(".")[0] for name in names} - {"covey", *sys.stdlib_module_names}
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    indirect = {"h5py", "ml-dtypes"}  # of h5netcdf and JAX
    optional = {"distributed"}  # of the extra "cluster"
    assert {re.match(r"[\w-]+", requirement)[0] for requirement in declared} == (used - optional) | indirect


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git URL"])
def test_covey_formation_runs_when_installed_outside_the_checkout(origin, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation", "--no-index")
    if origin == "wheel":
        run(*pip, "wheel", *offline, "-w", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for command in (("init",), ("add", "."), (*author, "commit", "-m", "source")):
            run("git", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(*pip, "install", *offline, "--target", site, requirement)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "covey"}
    assert len(list(site.glob("covey/**/*.py"))) == len(MODULES)
    environment = os.environ | {"PYTHONPATH": str(site)}
    assert str(site) in run(
        sys.executable, "-c", "import covey; print(covey.__file__)", env=environment, cwd=tmp_path
    )
    assert "AFE" in run(
        sys.executable, site / "bin" / "covey", "formation", "--duration", 1, env=environment, cwd=tmp_path
    )
    assert len(list(tmp_path.glob("results/**/*.png"))) >= 8
