"""The manual's pages and their samples, as a Markdown parser reads them."""

import yaml
from markdown_it import MarkdownIt

from e2e.cluster.site import REPOSITORY

PAGES = {
    str(path.relative_to(REPOSITORY)): MarkdownIt("js-default").parse(path.read_text())
    for path in sorted([*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").rglob("*.md")])
}


def samples(*languages):
    """Each code block in one of these, with its page."""
    return [
        (page, token.content) for page, tokens in PAGES.items() for token in tokens if token.info in languages
    ]


def manifests():
    found = ((page, obj) for page, text in samples("yaml") for obj in yaml.safe_load_all(text))
    return {f"{page} {obj['kind']}/{obj['metadata']['name']}": obj for page, obj in found}
