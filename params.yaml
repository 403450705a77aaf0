# What `dvc repro` runs. docs/reproducing.md explains every key.
dataset: toy

# The path of your copy of each input: a directory, or for a single file the file itself.
copies:
  flickr8k: null
  flickr30k: null
  coco: null
  coco_photos: null
  karpathy: null
  sugarcrepe: null
  eccv_caption: null
  glove: null
  boxes: null
  checkpoint: null
  checkpoint_vocabulary: null
  entities: null
  flickr30k_regions: null
  flickr30k_narratives: null
  open_images_regions: null
  open_images_narratives: null
  ade20k_regions: null
  ade20k_narratives: null
  coco_regions: null
  coco_narratives: null
  conceptual_captions_regions: null
# Whether to download the inputs of which you have no copy.
download: false

datasets:
  toy:
    note: synthetic
    inputs: []
    optional: []
    offers: [boxes]
    features:
      main:
        command: toy --train 640 --dev 100 --test 200 --captions 2 --regions 5 --noise 0.7 --out {out}
      boxed: {within: .}
      traces:
        command: simulate {data}/main --noise 0.05 --out {out}
        note: simulated traces, displaced by 5% of the image's side
      traces-15:
        command: simulate {data}/main --noise 0.15 --out {out}
        note: simulated traces, displaced by 15% of the image's side
    tables: [main, ablation, baselines, ingredients, position, listening, 2, 6, imprecise]
    seeds: [1, 2]
    settings:
      width: 48
      embedding_width: 128
      epochs: 8
      decay_every: 6
      lr: 0.003
      bank_images: 200
      bank_captions: 400
    models:
      pointing: {recipe: small, width: 32, epochs: 6, lr: 0.005}
    tests:
      toy: {split: test, title: Toy}
  flickr8k:
    inputs: [flickr8k]
    optional: [entities, glove]
    offers: [boxes, pretrained]
    features:
      main:
        command: >-
          extract {raw}/flickr8k/images --captions {raw}/flickr8k/Flickr8k.token.txt
          --split train={raw}/flickr8k/Flickr_8k.trainImages.txt
          --split dev={raw}/flickr8k/Flickr_8k.devImages.txt
          --split test={raw}/flickr8k/Flickr_8k.testImages.txt
          --backbone facebook/dinov2-small --replace-stale --out {out}
      boxed: {within: .}
      detector:
        command: >-
          extract {raw}/flickr8k/images --captions {raw}/flickr8k/Flickr8k.token.txt
          --split train={raw}/flickr8k/Flickr_8k.trainImages.txt
          --split dev={raw}/flickr8k/Flickr_8k.devImages.txt
          --split test={raw}/flickr8k/Flickr_8k.testImages.txt
          --backbone google/owlvit-base-patch32 --precision int16 --replace-stale --out {out}
        needs: [pretrained]
      siglip:
        command: >-
          extract {raw}/flickr8k/images --captions {raw}/flickr8k/Flickr8k.token.txt
          --split train={raw}/flickr8k/Flickr_8k.trainImages.txt
          --split dev={raw}/flickr8k/Flickr_8k.devImages.txt
          --split test={raw}/flickr8k/Flickr_8k.testImages.txt
          --backbone google/siglip-base-patch16-224 --precision bfloat16 --replace-stale --out {out}
        needs: [pretrained]
      traces:
        command: simulate {data}/main --entities {raw}/entities/entities.jsonl --noise 0.05 --out {out}
        needs: [entities]
        note: simulated traces, displaced by 5% of the image's side
      traces-15:
        command: simulate {data}/main --entities {raw}/entities/entities.jsonl --noise 0.15 --out {out}
        needs: [entities]
        note: simulated traces, displaced by 15% of the image's side
    tables:
      [main, ablation, glove, baselines, ingredients, siglip, position, detector, listening, 2,
       imprecise]
    seeds: [1, 2, 3]
    # Half of dev picks the best epoch, at a quarter of the cost of all of it.
    settings: {width: 256, epochs: 6, decay_every: 4, dev_captions: 2500}
    models:
      pointing: {recipe: small}
      siglip: {}
      siglip-naaf: {}
      siglip-words: {}
    tests:
      flickr8k: {split: test, title: Flickr8k}
  flickr30k:
    inputs: [flickr30k, glove]
    optional: [boxes, checkpoint, checkpoint_vocabulary]
    offers: [pretrained, default_glove]
    features:
      main:
        link: [flickr30k]
      boxed:
        link: [flickr30k, boxes]
    tables: [main, ablation, position]
    seeds: [1, 2, 3]
    settings:
      width: 1024
      epochs: 20
      decay_every: 10
      batch_size: 128
      dev_captions: 5000
      glove: "{raw}/glove/vectors"
    models: {}
    tests:
      flickr30k: {split: test, title: Flickr30K}
  coco:
    inputs: [coco, glove]
    optional: []
    offers: [pretrained, default_glove]
    features:
      main:
        link: [coco]
    tables: [main, ablation]
    seeds: [1, 2, 3]
    settings:
      width: 1024
      epochs: 20
      decay_every: 10
      batch_size: 256
      dev_captions: 5000
      glove: "{raw}/glove/vectors"
    models: {}
    tests:
      coco-1k: {split: testall, folds: 5, title: COCO 1K}
      coco-5k: {split: testall, title: COCO 5K}
  coco-photos:
    title: COCO from photos
    inputs: [coco_photos, karpathy, sugarcrepe]
    optional: [eccv_caption]
    offers: [boxes, pretrained]
    features:
      main:
        command: >-
          coco {raw}/coco_photos --karpathy {raw}/karpathy/dataset_coco.json
          --exclude {raw}/sugarcrepe
          --backbone facebook/dinov2-small --replace-stale --out {out}
      siglip:
        command: >-
          coco {raw}/coco_photos --karpathy {raw}/karpathy/dataset_coco.json
          --exclude {raw}/sugarcrepe
          --backbone google/siglip-base-patch16-224 --precision int16 --replace-stale --out {out}
    tables: [main, ablation, siglip]
    rows: {main: [naaf, best], ablation: [no-negative]}
    seeds: [1]
    settings: {width: 256, epochs: 6, decay_every: 4, dev_captions: 2500}
    models:
      siglip: {}
      siglip-naaf: {}
      siglip-words: {}
    tests:
      coco-photos-1k: {split: test, folds: 5, title: COCO 1K from photos}
      coco-photos-5k: {split: test, title: COCO 5K from photos}
    near_misses: false
    show_resources: true
    benchmarks:
      sugarcrepe: {annotations: sugarcrepe, photos: coco_photos}
      eccv-caption: {annotations: eccv_caption, captions: karpathy}
  narratives:
    inputs: [flickr30k_regions, flickr30k_narratives]
    optional:
      - conceptual_captions_regions
      - open_images_regions
      - open_images_narratives
      - ade20k_regions
      - ade20k_narratives
      - coco_regions
      - coco_narratives
    offers: [boxes, pretrained]
    features:
      main:
        command: >-
          narratives {raw}/flickr30k_regions --out {out}
          --train {raw}/flickr30k_narratives/flickr30k_train_localized_narratives.jsonl
          --dev {raw}/flickr30k_narratives/flickr30k_val_localized_narratives.jsonl
          --test {raw}/flickr30k_narratives/flickr30k_test_localized_narratives.jsonl
      traces: {within: traces}
      cc:
        link: [conceptual_captions_regions]
        tests: {}
      open-images:
        command: >-
          narratives {raw}/open_images_regions --out {out}
          --dev {raw}/open_images_narratives/open_images_validation_localized_narratives.jsonl --train
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00000-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00001-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00002-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00003-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00004-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00005-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00006-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00007-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00008-of-00010.jsonl
          {raw}/open_images_narratives/open_images_train_v6_localized_narratives-00009-of-00010.jsonl
        needs: [open_images_regions, open_images_narratives]
        tests: {}
      open-images-traces: {within: traces}
      ade20k:
        command: >-
          narratives {raw}/ade20k_regions --out {out}
          --test {raw}/ade20k_narratives/ade20k_validation_localized_narratives.jsonl
        needs: [ade20k_regions, ade20k_narratives]
        tests:
          ade20k-narratives: {split: test, title: ADE20K Localized Narratives}
      ade20k-traces: {within: traces}
      coco:
        command: >-
          narratives {raw}/coco_regions --out {out} --folds 5
          --test {raw}/coco_narratives/coco_val_localized_narratives.jsonl
        needs: [coco_regions, coco_narratives]
        tests:
          coco-narratives: {split: test, folds: 5, title: COCO Localized Narratives}
      coco-traces: {within: traces}
    tables: [pre-training, 2, 3, 4, 5, 6]
    seeds: [1]
    settings: {}
    models:
      pointing: {recipe: paper}
    tests:
      flickr30k-narratives: {split: test, title: Flickr30K Localized Narratives}

# The kinds of features that a dataset may define, and the directory that each is made from.
features:
  main: {from: raw}
  boxed: {from: main}
  detector: {from: raw}
  siglip: {from: raw}
  traces: {from: main, setting: traces}
  traces-15: {from: main, setting: traces}
  cc: {from: raw}
  open-images: {from: raw}
  open-images-traces: {from: open-images, setting: traces}
  ade20k: {from: raw}
  ade20k-traces: {from: ade20k, setting: traces}
  coco: {from: raw}
  coco-traces: {from: coco, setting: traces}

# The title of each table. A number is that of a table of Changpinyo et al. 2021.
titles:
  main: Main results
  ablation: NAAF with one component removed or changed
  glove: Word embeddings initialized from GloVe
  baselines: Other matching methods, with the same features and training budget
  ingredients: Contribution of each part of the default recipe
  siglip: SigLIP as the image and text encoder
  position: NAAF with region positions
  detector: Object detector regions as the features
  listening: NAAF with a mouse trace added at query time
  imprecise: Queries of text and a less precise mouse trace
  pre-training: Pretraining runs
  "2": Queries of text, with and without a mouse trace
  "3": Effect of the pretraining data on text and trace queries
  "4": Text and trace queries without fine-tuning
  "5": Text and trace queries on a dataset that the model was not trained on
  "6": The text and trace model with one input removed

# One entry for each row of the tables, in their order.
experiments:
  naaf:
    row: NAAF
    table: main
    features: main
    from: vocabulary
    train: {recipe: released}
    near_misses: true
    benchmarks: [sugarcrepe]
  paper:
    row: NAAF paper
    table: main
    features: main
    from: vocabulary
    train: {recipe: paper}
    seeds_on: {toy: [1]}
  ensemble:
    row: NAAF ensemble
    published: NAAF
    table: main
    features: main
    from: naaf
    members: [{}, {propagation: false}]
  best:
    row: NAAF best
    table: main
    features: main
    from: vocabulary
    train: {recipe: best}
    train_on: {flickr8k: {dev_captions: null}}
    seeds_on: {toy: [1]}
    near_misses: true
    benchmarks: [sugarcrepe]
  checkpoint:
    row: released checkpoint
    table: main
    needs: [checkpoint, checkpoint_vocabulary]
    features: main
    from: vocabulary
    command: >-
      import {raw}/checkpoint/model_best.pth.tar --vocab {raw}/checkpoint_vocabulary/vocab.json
      --replace-stale --out {out}
  no-negative:
    row: no negative branch
    table: ablation
    features: main
    from: vocabulary
    train: {recipe: released, negative_branch: false}
    near_misses: true
    benchmarks: [sugarcrepe]
  no-masks:
    row: no masks
    table: ablation
    features: main
    from: vocabulary
    train: {recipe: released, masks: false}
    seeds_on: {toy: [1]}
  no-propagation:
    row: no intra-text propagation
    table: ablation
    features: main
    from: naaf
    members: [{propagation: false}]
  no-glove:
    row: no GloVe
    table: ablation
    inverse: glove
    needs: [default_glove]
    features: main
    from: vocabulary
    train: {recipe: released, glove: null}
  no-alpha:
    row: no alpha* adjustment
    table: ablation
    features: main
    from: naaf
    members: [{alpha_adjustment: false}]
  batch-32:
    row: batch 32
    table: ablation
    features: main
    from: vocabulary
    train: {recipe: released, batch_size: 32}
    seeds_on: {toy: [1]}
  batch-64:
    row: batch 64
    table: ablation
    features: main
    from: vocabulary
    train: {recipe: released, batch_size: 64}
    seeds_on: {toy: [1]}
  no-maximum:
    row: no maximum in sampling
    table: ablation
    features: main
    from: vocabulary
    train: {recipe: released, sample_maximum: false}
    seeds_on: {toy: [1]}

  # GloVe, for a dataset whose other rows start from a random word embedding.
  glove:
    row: NAAF + GloVe
    table: glove
    needs: [glove]
    features: main
    from: vocabulary
    train: {recipe: released, glove: "{raw}/glove/vectors"}
  glove-no-negative:
    row: NAAF + GloVe, no negative branch
    table: glove
    baseline: glove
    needs: [glove]
    features: main
    from: vocabulary
    train: {recipe: released, glove: "{raw}/glove/vectors", negative_branch: false}
  best-glove:
    row: NAAF best + GloVe
    table: glove
    baseline: best
    needs: [glove]
    features: main
    from: vocabulary
    train: {recipe: best, glove: "{raw}/glove/vectors"}
    train_on: {flickr8k: {dev_captions: null}}

  # Other scores, with the same features and budget as NAAF.
  vsepp:
    row: VSE++
    table: baselines
    features: main
    from: vocabulary
    train: {model: vsepp}
    seeds_on: {toy: [1]}
    near_misses: true
  scan:
    row: SCAN t2i
    table: baselines
    features: main
    from: vocabulary
    train: {model: scan}
    seeds_on: {toy: [1]}
    near_misses: true
  maxsim:
    row: MaxSim
    table: baselines
    features: main
    from: vocabulary
    train: {model: maxsim}
    seeds_on: {toy: [1]}
    near_misses: true

  # The contribution of each part of `best`.
  naaf-hubs:
    row: NAAF + hubs
    table: ingredients
    features: main
    from: naaf
    train: {epochs: 0, hubs: 0.75}
    seeds_on: {toy: [1]}
  best-no-hubs:
    row: best, no hubs
    table: ingredients
    baseline: best
    features: main
    from: best
    members: [{hubs: 0}]
    near_misses: true
  best-hinge:
    row: best, hinge loss
    table: ingredients
    baseline: best
    features: main
    from: vocabulary
    train: {recipe: best, temperature: 0, margin: 0.2}
    seeds_on: {toy: [1]}
  best-hardest:
    row: best, hardest negatives
    table: ingredients
    baseline: best
    features: main
    from: vocabulary
    train: {recipe: best, sample_negatives: false}
    seeds_on: {toy: [1]}
  best-no-pieces:
    row: best, no word pieces
    table: ingredients
    baseline: best
    features: main
    from: vocabulary
    train: {recipe: best, word_pieces: false}
    seeds_on: {toy: [1]}
  best-no-dropout:
    row: best, no dropout
    table: ingredients
    baseline: best
    features: main
    from: vocabulary
    train: {recipe: best, dropout: 0, word_dropout: 0}
    seeds_on: {toy: [1]}
  best-no-word-dropout:
    row: best, no word dropout
    table: ingredients
    baseline: best
    features: main
    from: vocabulary
    train: {recipe: best, word_dropout: 0}
    seeds_on: {toy: [1]}
  best-steps:
    row: best, released schedule
    table: ingredients
    baseline: best
    features: main
    from: vocabulary
    train: {recipe: best, schedule: steps, lr: 0.0005, warmup: 0}
    seeds_on: {toy: [1]}

  # SigLIP (Zhai et al. 2023) as both encoders.
  siglip:
    row: SigLIP zero-shot
    table: siglip
    features: siglip
    from: vocabulary
    train: {model: siglip, recipe: zero-shot}
    seeds_on: {flickr8k: [1]}
    near_misses: true
    benchmarks: [sugarcrepe, eccv-caption]
  siglip-hubs:
    row: SigLIP zero-shot + hubs
    table: siglip
    baseline: siglip
    features: siglip
    from: siglip
    train: {model: siglip, epochs: 0, hubs: 0.5}
    seeds_on: {flickr8k: [1]}
    benchmarks: [sugarcrepe, eccv-caption]
  siglip-tuned:
    row: SigLIP, trained without NAAF
    table: siglip
    baseline: siglip-hubs
    features: siglip
    from: vocabulary
    train: {model: siglip, recipe: best}
    near_misses: true
    benchmarks: [sugarcrepe, eccv-caption]
  siglip-tuned-no-hubs:
    row: SigLIP, trained without NAAF, no hubs
    table: siglip
    baseline: siglip-tuned
    features: siglip
    from: siglip-tuned
    members: [{hubs: 0}]
    benchmarks: [sugarcrepe, eccv-caption]
  siglip-naaf:
    row: SigLIP + NAAF
    table: siglip
    baseline: siglip-tuned
    features: siglip
    from: vocabulary
    train: {model: siglip-naaf}
    near_misses: true
    benchmarks: [sugarcrepe, eccv-caption]
  siglip-words:
    row: SigLIP + word boundaries
    table: siglip
    baseline: siglip
    features: siglip
    from: vocabulary
    train: {model: siglip-words}
    seeds_on: {flickr8k: [1]}
    near_misses: true
    benchmarks: [sugarcrepe, eccv-caption]

  # Position-aware NAAF (Yu et al. 2024).
  position:
    row: position-aware NAAF
    table: position
    needs: [boxes]
    features: boxed
    from: vocabulary
    train: {model: position, recipe: released}
    train_on: {flickr30k: {epochs: 30}}
    seeds_on: {toy: [1]}
  position-plain:
    row: position-aware NAAF, plain P2
    table: position
    baseline: position
    needs: [boxes]
    features: boxed
    from: vocabulary
    train: {model: position, recipe: released, block_weights: area}
    train_on: {flickr30k: {epochs: 30}}
    seeds_on: {toy: [1]}
  position-literal:
    row: position-aware NAAF, literal P5
    table: position
    baseline: position
    needs: [boxes]
    features: boxed
    from: vocabulary
    train: {model: position, recipe: released, residual: false}
    train_on: {flickr30k: {epochs: 30}}
    seeds_on: {toy: [1]}
  detector:
    row: NAAF, detector
    table: detector
    features: detector
    from: vocabulary
    train: {recipe: released}
  position-detector:
    row: position-aware NAAF, detector
    table: detector
    baseline: detector
    features: detector
    from: vocabulary
    train: {model: position, recipe: released}

  # NAAF with trace boxes, which is our extension. Each β gave the best t2i R@1 on Flickr8k's dev.
  listening:
    row: NAAF + pointing
    table: listening
    features: traces
    from: naaf
    members: [{pointing_beta: 1.5}]
  listening-15:
    row: NAAF + pointing, 15%
    table: listening
    features: traces-15
    from: naaf
    members: [{pointing_beta: 0.5}]

  # Queries of text and a mouse trace (Changpinyo et al. 2021).
  cc:
    row: CC text
    table: pre-training
    features: cc
    from: vocabulary
    train: {model: pointing}
  oi:
    row: Open Images text
    table: pre-training
    features: open-images
    from: vocabulary
    train: {model: pointing}
  oi-trace:
    row: Open Images text+trace
    table: pre-training
    features: open-images-traces
    from: vocabulary
    train: {model: pointing}
  cc-oi:
    row: CC text, then Open Images text
    table: pre-training
    features: open-images
    from: cc
    train: {model: pointing}
  text:
    row: scratch, text
    table: 2
    features: main
    from: vocabulary
    train: {model: pointing}
    seeds_on: {toy: [1]}
  trace:
    row: scratch, text+trace
    table: 2
    baseline: text
    features: traces
    from: vocabulary
    train: {model: pointing}
    seeds_on: {toy: [1]}
  trace-15:
    row: scratch, text+trace, 15%
    table: imprecise
    baseline: text
    features: traces-15
    from: vocabulary
    train: {model: pointing}
    seeds_on: {toy: [1]}
  pre-text:
    row: pre-trained, text
    table: 2
    baseline: text
    features: main
    from: cc-oi
    train: {model: pointing}
  pre-trace:
    row: pre-trained, text+trace
    table: 2
    baseline: pre-text
    features: traces
    from: oi-trace
    train: {model: pointing}
  cc-then-text:
    row: CC text, then text
    table: 3
    baseline: text
    features: main
    from: cc
    train: {model: pointing}
  cc-then-trace:
    row: CC text, then text+trace
    table: 3
    baseline: cc-then-text
    features: traces
    from: cc
    train: {model: pointing}
  oi-then-text:
    row: Open Images text, then text
    table: 3
    baseline: text
    features: main
    from: oi
    train: {model: pointing}
  oi-then-trace:
    row: Open Images text, then text+trace
    table: 3
    baseline: oi-then-text
    features: traces
    from: oi
    train: {model: pointing}
  zero-cc:
    row: zero-shot from CC, text
    table: 4
    features: main
    from: cc
  zero-oi:
    row: zero-shot from Open Images, text
    table: 4
    features: main
    from: oi
  zero-oi-trace:
    row: zero-shot from Open Images, text+trace
    table: 4
    baseline: zero-oi
    features: traces
    from: oi-trace
  ade20k-text:
    row: text
    table: 5
    features: ade20k
    from: pre-text
  ade20k-trace:
    row: text+trace
    table: 5
    baseline: ade20k-text
    features: ade20k-traces
    from: pre-trace
  coco-text:
    row: text
    table: 5
    features: coco
    from: pre-text
  coco-trace:
    row: text+trace
    table: 5
    baseline: coco-text
    features: coco-traces
    from: pre-trace
  trace-only:
    row: trace only
    table: 6
    baseline: trace
    features: traces
    from: vocabulary
    train: {model: pointing, query: trace}
    seeds_on: {toy: [1]}
  no-positions:
    row: no word positions
    table: 6
    baseline: trace
    features: traces
    from: vocabulary
    train: {model: pointing, word_positions: false}
    seeds_on: {toy: [1]}
  no-locations:
    row: no region locations
    table: 6
    baseline: trace
    features: traces
    from: vocabulary
    train: {model: pointing, region_locations: false}
    seeds_on: {toy: [1]}
