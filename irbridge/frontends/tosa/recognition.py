"""What a TOSA graph looks like."""

from irbridge.frontends.recognition import CERTAIN, LEADING_COMMENTS, Recogniser

RECOGNISER = Recogniser(binary={rb".{4}TOSA": CERTAIN}, text={LEADING_COMMENTS + r"\{": CERTAIN})
