"""Says what a TFLite file, or Vela's raw output, looks like."""

from irbridge.frontends.recognition import CERTAIN, LIKELY, Recogniser

VELA_RAW = rb"PK\x03\x04.{26}cmd_data\.npy"
"""Vela's raw file is a zip archive whose first entry is the command stream."""

# In C source, the identifier follows four bytes too.
RECOGNISER = Recogniser(
    binary={rb".{4}TFL3": CERTAIN, VELA_RAW: CERTAIN},
    text={r"(?i:.*?0x54,\s*0x46,\s*0x4c,\s*0x33\b)": LIKELY},
)
