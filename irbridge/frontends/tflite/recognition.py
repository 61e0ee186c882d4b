"""Says what a TFLite file, or Vela's raw output, looks like."""

from irbridge.formats.tflite import vela_raw
from irbridge.frontends.recognition import CERTAIN, Recogniser

RECOGNISER = Recogniser(binary={rb".{4}TFL3": CERTAIN, vela_raw.SIGNATURE: CERTAIN}, text={})
