"""Consistency checks for the documentation and the project files."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
MARKDOWN_PATHS = sorted(
    path for pattern in ("*.md", "docs/*.md", "weights/*.md") for path in REPOSITORY_ROOT.glob(pattern)
)


def read_prose(path):
    """Return the Markdown in `path` without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", path.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings in `path`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(path), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_relative_links(path):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(path)) if "://" not in link]


def read_pyproject():
    return tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=lambda path: str(path.relative_to(REPOSITORY_ROOT)))
def test_relative_links_resolve(path):
    broken_links = []
    for link in list_relative_links(path):
        file_name, _, anchor = link.partition("#")
        target = path.parent / file_name if file_name else path
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_readme_links_to_every_docs_page():
    pages = {f"docs/{path.name}" for path in REPOSITORY_ROOT.glob("docs/*.md")}
    assert pages <= set(list_relative_links(REPOSITORY_ROOT / "README.md"))


def test_architecture_page_names_existing_modules():
    module_paths = re.findall(r"`(\w+/[\w/]+\.py)`", read_prose(REPOSITORY_ROOT / "docs/architecture.md"))
    assert module_paths
    assert [path for path in module_paths if not (REPOSITORY_ROOT / "roadseg" / path).exists()] == []


def test_architecture_page_matches_import_contract():
    package_table = read_prose(REPOSITORY_ROOT / "docs/architecture.md").split("| Responsibility |")[1].split("\n\n")[0]
    documented_layers = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in package_table.splitlines()[2:]]
    contract = read_pyproject()["tool"]["importlinter"]["contracts"][0]
    assert documented_layers == [layer.split(" | ") for layer in contract["layers"]]


def test_lock_file_pins_every_development_dependency():
    lock_text = (REPOSITORY_ROOT / "requirements-dev.txt").read_text(encoding="utf-8")
    assert "/" not in lock_text, "the lock file must not contain index URLs or local paths"
    pinned_versions = dict(re.findall(r"^([\w.-]+)==(\S+)", lock_text, flags=re.MULTILINE))
    project = read_pyproject()["project"]
    extras = [line for name in ("dev", "dask", "plot") for line in project["optional-dependencies"][name]]
    for requirement in map(Requirement, [*project["dependencies"], *extras]):
        if requirement.name != project["name"]:
            version = pinned_versions.get(canonicalize_name(requirement.name))
            assert version, f"{requirement} is not pinned; run `make lock`"
            assert requirement.specifier.contains(version, prereleases=True), f"{requirement} is pinned to {version}"
