# A one-minute search on the 8x8 digits that ship with scikit-learn. Nothing is downloaded.
data: digits
time: 1m
backbones: []
