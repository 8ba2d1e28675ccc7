# The default space and recipe of each task. docs/sane.md explains the keys.

classification:
  recipe: {optimizer: muon, learning_rate: 1.0, batch_size: 64}
  cells:
    conv:
      new: convolution(24, 3, 1, 1, False) + max_pool + batch_norm + relu
      optional: [max_pool]
      growth: {filters: 16}
      odds: {filters: 3, modules: 2}
    linear:
      new: linear(32) + batch_norm + relu
      optional: [dropout(0.2)]
      growth: {units: 32}
  organs:
    feature: {cells: [conv], odds: 90, minimal: [conv], closing: global_max_pool}
    classifier: {cells: [linear], odds: 10}

generation:
  recipe: {optimizer: muon, learning_rate: 1.0, batch_size: 32}
  cells:
    projection:
      new: transposed(64, 4, 1, 0, False) + batch_norm + relu
      growth: {filters: 32}
    convtrans:
      new: transposed(32, 4, 2, 1, False) + batch_norm + relu
      growth: {filters: 16}
    entry:
      new: convolution(32, 4, 2, 1, False) + leaky_relu(0.2)
      growth: {filters: 16}
    conv:
      new: convolution(32, 4, 2, 1, False) + batch_norm + leaky_relu(0.2)
      growth: {filters: 16}
  organs:
    generator: {source: noise, cells: [convtrans], minimal: [projection, convtrans, convtrans], pinned: [first]}
    discriminator: {cells: [conv], minimal: [entry, conv, conv], pinned: [first]}

frame-prediction:
  recipe: {optimizer: muon, learning_rate: 0.7, batch_size: 8}
  cells:
    conv:
      new: convolution(16, 4, 2, 1) + leaky_relu(0.2)
      growth: {filters: 16}
    convlstm:
      new: conv_lstm(3) + group_norm
      optional: [group_norm]
      growth: {kernel: 2}
  organs:
    encoder: {cells: [conv, convlstm], minimal: [conv, convlstm], pinned: [first, last]}
