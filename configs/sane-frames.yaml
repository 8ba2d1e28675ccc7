# Grow a ConvLSTM on a CPU, for digits that bounce about a 32x32 frame.
data: {path: mnist, moving_digits: true, max_side: 32}
method: sane
task: frame-prediction
time: 10m
