# Grow a small classifier on a CPU.
data: cifar10
method: sane
time: 10m
limits: {parameters: 41000}
