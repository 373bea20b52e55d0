"""Make the package's description from the README, whose links are relative to the checkout."""

import re
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface

RELATIVE_LINK = re.compile(r"(!?)\[([^\]]+)\]\((?!\w+:|#)([^)]+)\)")


def description(readme, repository):
    """Links go to the `repository`. Without one, they name the file in the source archive."""

    def rewritten(link):
        image, text, path = link.groups()
        if not repository:
            return f"{text} (`{path}`)"
        return f"{image}[{text}]({repository}/{'raw' if image else 'blob'}/main/{path})"

    return RELATIVE_LINK.sub(rewritten, readme)


class Description(MetadataHookInterface):
    def update(self, metadata):
        readme = Path(self.root, "README.md").read_text("utf-8")
        text = description(readme, metadata.get("urls", {}).get("Repository"))
        metadata["readme"] = {"content-type": "text/markdown", "text": text}
