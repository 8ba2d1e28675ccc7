# "A Self-adaptive Neuroevolution Approach to Constructing Deep Neural Network Architectures Across Different Types"
# reached an FID of 28.2 with 0.75M parameters, in 29 hours on an RTX 3090 (Tables 4 and 6).
# docs/sane.md lists where gpnas departs from the paper.
data: fashion_mnist
method: sane
task: generation
objectives: [fid, parameters]
trials: 100000  # the goal or the last generation ends it first
evaluation: {inherit: false}

training:
  epochs: 10
  final_epochs: 200
  schedule: cosine
  layerwise: false
  label_smoothing: 0
  weight_decay: 0

sane:
  selection: paper
  initial: 20
  ceiling: 50
  generations: 100
  species: 10
  distance: 1.0
  adding: 0.25
  modifying: 0.5
  mating: 0.25
  preparing: 0
  rounds: [1, 1]
  clones: [1, 1, 10]
  train_rate: 0.5
  threshold: 43.2
  goal: 28.55
  optimizer: adam
  learning_rate: 0.0333  # 2e-4
  batch_size: 128
  stride_to_size: false
  cells:
    convtrans:
      new: transposed(32, 2, 1, 0, False) + batch_norm + relu
      growth: &growth {filters: 8, kernel: 2, stride: 1, pad: 1}
      odds: &odds {filters: 40, kernel: 20, stride: 20, pad: 20}
    conv:
      new: convolution(32, 2, 1, 0, False) + batch_norm + leaky_relu
      growth: *growth
      odds: *odds
  organs:
    generator: {source: noise, cells: [convtrans], odds: 50}
    discriminator: {cells: [conv], odds: 50}
