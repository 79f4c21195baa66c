"""MkDocs hooks: lay the site out like the repository, and add a page for each module that api.md lists.

A relative link is then right both on the site and on a git host, even if it leaves docs/.
"""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
PUBLISHED = (
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "docs/**/*",
    "bundles/*/docs/*",
    "examples/*.py",
    "monai_multipath/sample/README.md",
    "recipes/colonies/labels/README.md",
)
MODULE_CELL = re.compile(r"(?<=^\| )`(monai_multipath[\w.]*)`", re.MULTILINE)
MODULES = MODULE_CELL.findall((ROOT / "docs/api.md").read_text(encoding="utf-8"))


def on_config(config: MkDocsConfig) -> None:
    """List the modules' pages at the end of the navigation's last section."""
    config.nav[-1]["Reference"] += [{name.partition(".")[2]: f"docs/api/{name}.md"} for name in MODULES]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Keep the theme's files, and take all others from their places in the repository."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path for pattern in PUBLISHED for path in ROOT.glob(pattern) if path.is_file() and path.suffix != ".pyc"]
    published = [File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, False) for path in paths]
    reference = [File.generated(config, f"docs/api/{name}.md", content=f"::: {name}") for name in MODULES]
    return Files(theme + published + reference)


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Link api.md's modules to their pages, which a git host does not have."""
    return MODULE_CELL.sub(r"[`\1`](api/\1.md)", markdown) if page.file.src_uri == "docs/api.md" else markdown


def on_page_content(html: str, **_: Any) -> str:
    """Drop the Sphinx roles, such as :func:, that docstrings in MONAI's style have."""
    return re.sub(r":(?:py:)?(?:func|class|meth|mod|attr|data):<code>~?\.?", "<code>", html)
