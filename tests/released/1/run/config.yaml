data:
  path: digits
  group: null
  labels: null
  magnification: null
  positive: null
  validation: 0.15
  max_validation: 2000
  test: 0.15
  max_side: 224
  frames: 10
  moving_digits: false
method: gp
task: classification
time: null
trials: 1
seed: 0
workers: 1
backend: auto
out: run
objectives: null
preprocessing: null
layers: null
backbones: []
exclude: []
weights: null
plugins: []
limits:
  parameters: 30000000
  macs: null
  latency: null
evaluation:
  work: 5.0
  promote: 0.22
  inherit: true
  cache_gib: 2.0
training:
  epochs: null
  final_epochs: null
  completed: 1
  patience: null
  min_delta: 0.001
  schedule: triangle
  layerwise: true
  precision: auto
  balance: null
  label_smoothing: 0.1
  weight_decay: 0.05
gp:
  initial: 1
  population: 8
  offspring: null
  mating: 0.3
  rates: {}
  max_height: 17
  seeds:
  - learner(standardise(image), conv_block(data, 8))
morphism:
  selection: nsga2
  population: 6
  offspring: null
  mating: 0.1
  preparing: 0.2
  seeds: null
  widths: null
  resolution: null
  augmentation: null
  optimizer: muon
  learning_rate: 1.0
  batch_size: 64
  pretraining: 1.0
  controller: learned
  self_editing: true
  controller_rate:
  - 0.005
  - 0.0001
  annealing: null
  size_cap: null
  patience: 5
  revert_reward: -10
  revert_drop: 0.04
sane:
  cells: {}
  organs: null
  seeds: null
  selection: nsga2
  initial: 4
  ceiling: 8
  generations: null
  species: 5
  fewest_species: null
  distance: 1.0
  adding: 0.55
  modifying: 0.45
  mating: 0.1
  preparing: 0.15
  rounds:
  - 1
  - 1
  clones:
  - 1
  - 1
  - 2
  train_rate: 1.0
  threshold: null
  goal: null
  resolution: 64
  augmentation: null
  optimizer: null
  learning_rate: null
  batch_size: null
  stride_to_size: true
eosa:
  population: 12
  cycle: 8
  infections: null
  rates: {}
  incubation: 0.75
  short_range: 0.1
  long_range: 0.7
  displacement: 0.1
  search: epidemic
  selection: nsga2
  leaders: 3
  epochs: null
  seeds:
  - bscb
  initial: 1
  preparing: 0.3
  normalising: 0.25
  augmentation: null
  resolution: null
  batch_norm: true
  batch_size: 32
  hidden_units: 128
  doubling: false
  rate_window:
  - 0.1
  - 3.0
