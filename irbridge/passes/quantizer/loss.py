from irbridge.passes.quantization.calibration.loss import Noise

__all__ = ["Noise"]
