# Grow a GAN on a CPU. Then: gpnas sample DIR
data: mnist
method: sane
task: generation
time: 10m
