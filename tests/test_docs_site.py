"""The documentation site, in a real browser."""

import re
from pathlib import Path

import pytest
from support import finish, start

from monai_multipath import api, networks

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def test_the_site_shows_its_pictures_and_the_public_names_and_loads_only_its_own_files(tmp_path, browser):
    finish(start("-m", "mkdocs", "build", "--site-dir", tmp_path, cwd=ROOT))
    for module in (api, networks):
        html = (tmp_path / f"docs/api/{module.__name__}.html").read_text(encoding="utf-8")
        names = [name for name in module.__all__ if callable(getattr(module, name))]
        assert [name for name in names if f'id="{module.__name__}.{name}"' not in html] == []
    # MkDocs does not check the addresses in raw HTML.
    for file in tmp_path.glob("**/*.html"):
        sources = re.findall(r'<(?:\w+ [^>]*\bsrc|link [^>]*\bhref)="([^"]*)"', file.read_text(encoding="utf-8"))
        assert file.name == "404.html" or [name for name in sources if not (file.parent / name).is_file()] == []
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.route(re.compile("^https?:"), lambda route: route.abort())
    for name in ("index.html", "docs/tutorials/count-plates.html"):
        page.goto((tmp_path / name).as_uri(), wait_until="networkidle")
        assert page.evaluate("document.images.length && [...document.images].every((image) => image.naturalWidth)")
    assert [url for url in requests if not url.startswith((tmp_path.as_uri(), "data:"))] == []
