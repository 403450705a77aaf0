site_name: naaf-spec
site_description: A tested specification and a fast implementation of NAAF image-text matching
use_directory_urls: false # so that the built pages open from the file system

nav:
  - Home: index.md
  - Guides:
      - Tutorial: tutorial.md
      - Your own data: your-data.md
      - Photos and backbones: photos.md
      - Tokens and vocabulary: text.md
      - Training: training.md
      - Evaluating and comparing: evaluation.md
      - Outside benchmarks: benchmarks.md
      - Your own model: extending.md
      - Several GPUs and nodes: distributed.md
      - The authors' checkpoints: checkpoints.md
      - Searching photos: search.md
      - Auditing captions: audit.md
      - In another project: library.md
  - Results:
      - Results on Flickr8k: results.md
      - Beyond the paper: beyond.md
      - COCO from photos: coco.md
      - Speed: speed.md
      - Reproducing the tables: reproducing.md
      - Does the paper reproduce?: replicating.md
      - Synthetic results: toy-results.md
      - Published results: published.md
  - Specification:
      - Equation map: equations.md
      - Errata: errata.md
      - Paper against released code: released.md
      - Position-aware NAAF: position.md
      - Words and a mouse trace: pointing.md
      - NAAF with pointing: naaf-pointing.md
      - Word boundaries: word-boundaries.md
  - Reference:
      - Commands: commands.md
      - Python API: api.md
      - Glossary: glossary.md
      - Papers and credits: papers.md
      - Architecture: architecture.md
      - Testing: testing.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [assets/site.css]

markdown_extensions:
  - admonition
  - attr_list
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.arithmatex: { generic: true, inline_syntax: [dollar], block_syntax: [dollar] }
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.snippets: { check_paths: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., reference]
          options:
            docstring_section_style: list
            heading_level: 3
            members_order: source
            preload_modules: [naaf_reference]
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true

hooks: [docsite/hooks.py]
watch: [results]
