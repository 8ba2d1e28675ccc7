# EOSA-NAS (Oyelade and Ezugwu, 2021) on BACH and BreakHis together: 12 classes at 224x224. It needs a GPU.
# docs/eosa.md lists where gpnas departs from the paper.
#   gpnas run eosa-breast-cancer --data ICIAR2018_BACH_Challenge/Photos --data BreaKHis_v1
data: {labels: subtype}
method: eosa
trials: 1000  # never reached: the epochs end the search
preprocessing: [reinhard, macenko]
limits: {parameters: 100000000}
evaluation: {inherit: false}

training:
  epochs: 5
  final_epochs: 100
  completed: 5
  schedule: constant
  layerwise: false
  balance: 0
  label_smoothing: 0
  weight_decay: 0

eosa:
  selection: paper
  moved: null
  population: 50
  epochs: 5
  cycle: 5
  seeds: []
  preparing: 0
  normalising: 1
  augmentation: none
  resolution: 224
  batch_norm: false
  rate_window: null
