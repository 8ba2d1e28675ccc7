# The small run of "Concurrent Neural Tree and Data Preprocessing AutoML for Image Classification" (Thite et al.,
# 2021), which reached 75.6% in 24 hours on four V100s. For the large run, set the three sizes under gp to 512.
# docs/gp.md lists where gpnas departs from the paper.
data: cifar10
method: gp
time: 24h
objectives: [error, parameters]
backbones: [vgg16, mobilenet_v2, inception_v3]
layers: [dense, conv, dropout, batch_norm, max_pool, global_max_pool, global_avg_pool, concatenate]

training:
  epochs: 8
  patience: 1
  min_delta: 0.001
  schedule: constant
  layerwise: false
  solve_head: false
  label_smoothing: 0
  weight_decay: 0

gp:
  seeds: [emade]
  initial: 64
  population: 64
  offspring: 64
  mating: 0.5
  variation: paper
  rates:
    crossover: 0.5
    crossover_ephemeral: 0.5
    headless_chicken: 0.1
    headless_chicken_ephemeral: 0.1
    insert: 0.05
    insert_modify: 0.1
    ephemeral: 0.25
    uniform: 0.05
    shrink: 0.05
    swap_layer: 0.05
    remove_layer: 0.05
    add_layer: 0.05
    add_step: 0
    rescale: 0
    nudge: 0
