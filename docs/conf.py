"""Build the manual as a site: `sphinx-build -W docs site`."""

import bettest

project = "bettest"
release = bettest.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"bettest {release}"
html_show_copyright = False

# Pages link to each other's headings as they do when read as plain Markdown.
myst_heading_anchors = 3
# Docstrings mark code with single backticks.
default_role = "code"
autodoc_default_options = {"members": True}
python_use_unqualified_type_names = True
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
