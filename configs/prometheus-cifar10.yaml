# "Prometheus: A Recursively Self-Improving NAS System" reached 95.6% on this data in 23 hours on one L4.
# docs/morphism.md lists where gpnas departs from the paper.
data: cifar10
method: morphism
trials: 121  # the first network and 120 edits
backbones: []
preprocessing: []
evaluation: {inherit: true}

training:
  epochs: 25
  schedule: cosine
  layerwise: false
  label_smoothing: 0
  weight_decay: 1.0e-4

morphism:
  selection: paper
  controller: learned
  widths: [64, 128, 256]
  resolution: 32
  augmentation: flip
  optimizer: adam
  learning_rate: 0.1667  # 1e-3
  batch_size: 128
  pretraining: 2  # 50 epochs
  preparing: 0
  controller_rate: [5.0e-4, 1.0e-5]
  annealing: [0.80, 0.93]
  size_cap: 30000000
