"""The optimizers that a recipe can name, as Keras classes and their arguments."""

from typing import Any

# Each optimizer with the peak learning rate that the `learning_rate` gene multiplies.
ADAM = {"learning_rate": 6e-3, "beta_2": 0.99}
OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "muon": ("Adam", ADAM),
    "adam": ("Adam", ADAM),
    "sgd": ("SGD", {"learning_rate": 0.05, "momentum": 0.9, "nesterov": True}),
    "plain_sgd": ("SGD", {"learning_rate": 0.3}),
    "momentum": ("SGD", {"learning_rate": 0.05, "momentum": 0.9}),
    "rmsprop": ("RMSprop", {"learning_rate": 2e-3}),
    "adadelta": ("Adadelta", {"learning_rate": 1.0, "epsilon": 1e-6}),
    "adagrad": ("Adagrad", {"learning_rate": 0.02, "initial_accumulator_value": 1e-4}),
    "adamax": ("Adamax", {"learning_rate": 1e-2}),
    "nadam": ("Nadam", ADAM),
    "ftrl": ("Ftrl", {"learning_rate": 0.02, "initial_accumulator_value": 1e-4}),
}
