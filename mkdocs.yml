site_name: monai-multipath
site_description: Count bacterial colonies and segment cells with the Multi-Path U-Net, on MONAI
site_dir: build/site
use_directory_urls: false  # So that the site also opens from a folder, without a server.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The theme's fonts would come from another host.
  palette:
    primary: teal
  features: [navigation.tabs, navigation.footer, content.code.copy]
extra:
  generator: false
extra_css: [docs/site.css]

hooks: [docs/site_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # The source is parsed and never imported.
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false  # Ruff checks the annotations, and allows what TorchScript needs.
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 1
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.tilde:
      subscript: false
  - toc:
      permalink: true
      toc_depth: 3

# Paths start at the repository's root; see docs/site_hooks.py.
nav:
  - Home: README.md
  - Tutorials:
      - Count a plate: docs/tutorials/count-plates.md
      - Measure cells: docs/tutorials/measure-cells.md
      - Use the network in MONAI: docs/tutorials/use-in-monai.md
  - In the laboratory:
      - docs/plates.md
      - docs/cfu.md
      - docs/cells.md
      - docs/regions.md
      - docs/measuring.md
      - docs/assays.md
      - docs/conditions.md
      - docs/stacks.md
      - docs/tracks.md
      - docs/review.md
      - docs/results.md
      - docs/exports.md
      - docs/napari.md
      - docs/inputs.md
      - docs/brightness.md
  - Training:
      - docs/training.md
      - docs/labels.md
      - docs/data-check.md
      - docs/scores.md
      - docs/many-devices.md
  - MONAI:
      - docs/monai.md
      - docs/editing-bundles.md
      - docs/export.md
      - The stock bundle: bundles/multipath_unet/docs/README.md
      - docs/comparing.md
  - Models and accuracy:
      - docs/figures.md
      - docs/method.md
      - The colonies model: bundles/colony_counting/docs/README.md
      - The cells model: bundles/whole_cells/docs/README.md
      - The nuclei model: bundles/cell_segmentation/docs/README.md
      - Labels of the plate photos: recipes/colonies/labels/README.md
      - The sample images: monai_multipath/sample/README.md
  - Development:
      - docs/developing.md
      - docs/architecture.md
      - CHANGELOG.md
  - Reference:
      - docs/reference.md
      - docs/api.md
