"""Says what a TFLite file, or Vela's raw output, looks like."""

from irbridge.formats.tflite import vela_raw
from irbridge.frontends.recognition import CERTAIN, LIKELY, Recogniser

# In C source, the identifier follows four bytes too.
RECOGNISER = Recogniser(
    binary={rb".{4}TFL3": CERTAIN, vela_raw.SIGNATURE: CERTAIN},
    text={r"(?i:.*?0x54,\s*0x46,\s*0x4c,\s*0x33\b)": LIKELY},
)
