site_name: htsweep
site_dir: site
use_directory_urls: false
strict: true
validation: {anchors: warn, absolute_links: warn, omitted_files: warn, unrecognized_links: warn}
exclude_docs: /site/
hooks: [docs/site/hooks.py]

theme:
  name: material
  font: false  # so that it loads nothing from elsewhere
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true}}]

nav:
  - index.md
  - Start: [tutorial.md, moving.md, chtc.md]
  - Run: [sweeps.md, environments.md, running.md, failures.md, versions.md, tuning.md, pipelines.md, experiments.md]
  - Read the results: [results.md, metrics.md, comparing.md, figures.md, space.md]
  - Where it runs: [hosts.md, sites.md, slurm.md, images.md, backends.md]
  - Reference: [glossary.md, commands.md, settings.md, python.md, formats.md, benchmarks.md, architecture.md, CHANGELOG.md]
