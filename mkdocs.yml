# `make site` builds the site into site/. Paths are the checkout's, since docs/site_pages.py keeps its layout.
site_name: functrans
site_description: Composable function transforms for ordinary NumPy code
use_directory_urls: false
hooks: [docs/site_pages.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, functrans]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  icon:
    logo: material/function-variant
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [docs/site.css]

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # As GitHub makes anchors, so that one link serves the checkout and the site.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site_reference.py]
            docstring_style: null
            filters: ["!^_", "^__call__$", "^__matmul__$"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_root_toc_entry: false
            show_source: false

nav:
  - Start:
      - Home: README.md
      - A tour: notebooks/tour.ipynb
      - docs/transforms.md
      - docs/traceable.md
      - docs/translations.md
      - docs/sharp-edges.md
  - Guides:
      - docs/numpy.md
      - docs/jit.md
      - docs/gpu.md
      - docs/control-flow.md
      - docs/random.md
      - docs/custom-rules.md
      - docs/solvers.md
      - docs/memory.md
      - docs/debugging.md
      - docs/curvature.md
      - docs/data.md
      - docs/models.md
      - docs/recipes.md
  - Reference:
      - docs/reference.md
      - docs/supported.md
      - docs/conventions.md
      - docs/limits.md
      - docs/environment.md
      - docs/glossary.md
      - docs/performance.md
      - CHANGELOG.md
  - Internals:
      - docs/architecture.md
      - docs/primitives.md
      - CONTRIBUTING.md
