"""What to score next, how hard, and what to keep. It has no process, file, clock or Keras."""
