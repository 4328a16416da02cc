"""The site's configuration: `sphinx-build -W -c docs . build/site`."""

from fqreg import __version__

project, release = "fqreg", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["*.md", "docs/*.md", "vignettes/*.md"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
highlight_language = "text"
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
# This style allows several names in one entry.
napoleon_custom_sections = [("Attributes", "params_style")]
html_theme = "furo"
html_title = f"fqreg {release}"
html_show_copyright = False
