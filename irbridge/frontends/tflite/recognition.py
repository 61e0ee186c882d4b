"""Says what a TFLite file looks like."""

from irbridge.frontends.recognition import CERTAIN, Recogniser

RECOGNISER = Recogniser(binary={rb".{4}TFL3": CERTAIN}, text={})
