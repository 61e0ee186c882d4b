"""These passes shape a model's inputs and outputs: images, labels, names, layouts and cuts. Start at `naming.py`."""
