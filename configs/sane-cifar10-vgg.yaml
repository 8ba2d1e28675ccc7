# "A Self-adaptive Neuroevolution Approach to Constructing Deep Neural Network Architectures Across Different Types"
# reached 91.8% with 1.35M parameters, in 19 hours on an RTX 3090 (Tables 1 and 2).
# docs/sane.md lists where gpnas departs from the paper.
data: cifar10
method: sane
trials: 100000  # the goal or the last generation ends it first
evaluation: {inherit: false}

training:
  epochs: 10
  final_epochs: 250
  schedule: cosine
  layerwise: false
  label_smoothing: 0
  weight_decay: 0

sane:
  selection: paper
  initial: 20
  ceiling: 50
  generations: 100
  species: 15
  distance: 1.0
  adding: 0.25
  modifying: 0.5
  mating: 0.25
  preparing: 0
  rounds: [1, 1]
  clones: [1, 1, 10]
  train_rate: 0.5
  threshold: 0.1545
  goal: 0.089
  optimizer: adam
  learning_rate: 0.1667  # 1e-3
  batch_size: 128
  augmentation: flip
  cells:
    conv:
      new: convolution(32, 3, 1, 0) + batch_norm + relu + max_pool
      optional: [batch_norm, relu, max_pool]
      growth: {filters: 32, kernel: 2, stride: 2, pad: 2}
      odds: {filters: 40, kernel: 15, stride: 15, pad: 15, modules: 15}
      followers: [conv]
    linear:
      new: linear(64) + relu
      growth: {units: 64}
      followers: [linear]
  organs:
    feature: {cells: [conv], odds: 60, closing: global_avg_pool}
    classifier: {cells: [linear], odds: 40}
