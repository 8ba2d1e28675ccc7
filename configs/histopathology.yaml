# For H&E tiles: gpnas run histopathology --data tiles/
# docs/histopathology.md walks through it.
time: 10m
gp: {seeds: [histopathology]}
