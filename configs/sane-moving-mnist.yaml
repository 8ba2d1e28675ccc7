# "A Self-adaptive Neuroevolution Approach to Constructing Deep Neural Network Architectures Across Different Types"
# reached a BCE of 0.070 in 33 hours on an RTX 3090 (Tables 7 and 8). For its own data: --data mnist_test_seq.npy.
# docs/sane.md lists where gpnas departs from the paper.
data: {path: mnist, moving_digits: true, test: 0.2}
method: sane
task: frame-prediction
trials: 100000  # the goal or the last generation ends it first
evaluation: {inherit: false}

training:
  epochs: 5
  final_epochs: 20
  schedule: constant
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
  threshold: 0.09
  goal: 0.0705
  optimizer: adam
  learning_rate: 0.01667  # 1e-4
  batch_size: 25
  cells:
    conv:
      new: convolution(16, 3, 1, 0) + leaky_relu
      growth: {filters: 16, kernel: 2, stride: 1, pad: 1}
      odds: {filters: 40, kernel: 30, stride: 20, pad: 10}
    convlstm:
      new: conv_lstm(3) + group_norm
      growth: {kernel: 2}
  organs:
    encoder: {cells: [conv, convlstm], minimal: [conv, convlstm], pinned: [first, last]}
