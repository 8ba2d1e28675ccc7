"""Everything that runs in a worker and touches Keras."""
