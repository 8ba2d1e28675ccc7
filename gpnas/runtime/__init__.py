"""All that a saved model needs to predict. An export carries a copy, so it imports little."""
