# The stages, for the dataset that params.yaml selects. See docs/reproducing.md.
#
# A stage handles every row that the dataset can run, and reuses what is finished and current.
# Every output persists, so that a stage resumes and a failure deletes nothing. None is copied into
# DVC's cache: features reach 42 GB, and results are committed.
stages:
  data:
    desc: Find or download the inputs, and make the features.
    cmd:
      - naaf stage fetch ${dataset}
      - naaf stage features ${dataset}
    params:
      - copies
      - download
      - features
      - datasets.${dataset}.inputs
      - datasets.${dataset}.optional
      - datasets.${dataset}.offers
      - datasets.${dataset}.features
    deps:
      - naaf_spec/data
      - naaf_spec/extract
      - naaf_spec/traces
    outs:
      - data/${dataset}: &persistent {persist: true, cache: false}
      # Links to the user's directories. See naaf_spec/pipeline/links.py.
      - data/${dataset}.watched/1: *persistent
      - data/${dataset}.watched/2: *persistent
      - data/${dataset}.watched/3: *persistent
      - data/${dataset}.watched/4: *persistent

  train:
    desc: Train one run for each row and seed.
    cmd:
      - naaf stage vocabulary ${dataset}
      - naaf stage train ${dataset}
    params:
      - datasets.${dataset}
      - experiments
      - naaf_spec/runtime/training_version.py: [TRAINING_VERSION]
    deps:
      - data/${dataset}
      # These define the recipes. An edit starts the stage, which then trains only the runs whose
      # settings changed.
      - naaf_spec/config.py
      - naaf_spec/models
      - reference/naaf_reference/options.py
    outs:
      - runs/${dataset}: *persistent

  evaluate:
    desc: Write one result for each row, seed, and protocol or benchmark.
    cmd: naaf stage evaluate ${dataset}
    params:
      - datasets.${dataset}
      - experiments
    deps:
      - data/${dataset}
      - runs/${dataset}
      - naaf_spec/evaluate
    outs:
      - results/${dataset}/rows: *persistent

  tables:
    desc: Build the tables, metrics and plots from the results.
    cmd: naaf stage tables ${dataset}
    params:
      - datasets.${dataset}
      - titles
      - experiments
    deps:
      - results/${dataset}/rows
      - naaf_spec/evaluate
      - naaf_spec/pipeline
    outs:
      - results/${dataset}/tables.csv: *persistent
      - results/${dataset}/tables.md: *persistent
      - results/${dataset}/tables.tex: *persistent
      - results/${dataset}/benchmarks.csv: *persistent
      - results/${dataset}/comparisons.csv: *persistent
      - results/${dataset}/curves.csv: *persistent
      - results/${dataset}/rsum.json: *persistent
      - results/${dataset}/plots: *persistent
    metrics:
      - results/${dataset}/metrics: *persistent

plots:
  - dev-rsum:
      template: .dvc/plots/curves.json
      title: Dev rSum by epoch
      x: epoch
      y:
        results/${dataset}/curves.csv: dev_rsum
  - loss:
      template: .dvc/plots/curves.json
      title: Training loss by epoch
      x: epoch
      y:
        results/${dataset}/curves.csv: loss
  - results/${dataset}/plots/boundary.png
  - results/${dataset}/plots/ablations.png
