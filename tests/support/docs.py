"""The examples in the manual, for the tests that run them."""

import re

from tests.support.stack import ROOT


def blocks(page, language):
    """The fenced code blocks of one language in a page such as "docs/workers.md", in order."""
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
