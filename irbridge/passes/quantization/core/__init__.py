"""What all quantisation passes share. Start with `parameters.py`."""
