site_name: fedgenbench
use_directory_urls: false # So that the site also opens from disk.
strict: true
hooks: [scripts/mkdocs_hooks.py]
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from the network.
extra_css: [tables.css]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - generators.md
      - stages.md
      - own-tables.md
      - own-images.md
      - privacy.md
      - runs.md
      - sweeps.md
      - leaderboard.md
      - scoring.md
  - Benchmarks:
      - federated_images: federated-images.md
      - flaim: flaim.md
      - Fedssyn: fedssyn.md
      - clustered_fashion_mnist: clustered.md
      - confedmade: confedmade.md
      - claims.md
      - citing.md
  - Background:
      - metrics.md
      - performance.md
      - architecture.md
      - glossary.md
      - CHANGELOG.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/fedssyn_dsprites.md
      - reference/fedssyn_images.md
      - reference/clustered_fashion_mnist.md
      - reference/confedmade.md
      - reference/flaim.md
      - reference/federated_images.md
      - reference/custom_images.md
