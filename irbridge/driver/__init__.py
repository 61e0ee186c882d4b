"""Reading, converting, running and safely writing a model of any format."""
