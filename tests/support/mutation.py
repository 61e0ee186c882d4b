"""A seeded mutation fuzzer. A finding is any exception other than an IRBridgeError.

IRBRIDGE_FUZZ_SECONDS turns each quick run into one of that much CPU time, on other mutants.
"""

import os
import random
import re
import time
import traceback

from irbridge.errors import IRBridgeError

SECONDS = int(os.environ.get("IRBRIDGE_FUZZ_SECONDS", 0))
_NUMBERS = [0, 1, 2, 7, 127, 128, 255, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**64 - 1]
_LITERALS = [b"-1", b"1e999", b"nan", b"1.5", b'""', b"[]", b"{}", b"null", b"9" * 30, *(b"%d" % n for n in _NUMBERS)]
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+|\S')


def _mutate_bytes(data, rng):
    at, span, choice = rng.randrange(len(data)), rng.choice([1, 2, 4, 8, 32]), rng.randrange(20)
    if choice < 6:
        data[at] ^= 1 << rng.randrange(8)
    elif choice < 10:
        data[at] = rng.choice([rng.randrange(256), rng.randrange(24)])
    elif choice < 14:
        width = min(span, 8)
        at -= at % width
        data[at : at + width] = (rng.choice(_NUMBERS) % 256**width).to_bytes(width, "little")
    elif choice < 17:
        other = rng.randrange(len(data))
        data[at : at + span] = data[other : other + span]
    elif choice == 17:
        del data[at : at + span]
    elif choice == 18:
        data[at:at] = rng.randbytes(span)
    else:
        del data[at:]


def _mutate_tokens(data, rng):
    tokens = [(match.span(), match.group()) for match in _TOKEN.finditer(bytes(data))]
    if not tokens:
        return
    (start, end), token = rng.choice(tokens)
    alike = [
        text
        for _, text in tokens
        if (text[:1].isalpha(), text[:1].isdigit()) == (token[:1].isalpha(), token[:1].isdigit())
    ]
    data[start:end] = rng.choice(
        [rng.choice(alike), rng.choice(alike), rng.choice(_LITERALS), b"", token * rng.choice([2, 300])]
    )


def mutate(seed, rng, text=False):
    """A changed copy of some bytes. With `text`, most changes replace whole tokens."""
    data = bytearray(seed)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        if data:
            (_mutate_tokens if text and rng.random() < 0.85 else _mutate_bytes)(data, rng)
    return bytes(data)


def fuzz(read, seeds, *, count, text=False, mutator=None):
    """Call `read(bytes)` on mutants. Returns how many were tried, and {place of a finding: (input, traceback)}.

    `mutator(seed, rng)` makes the mutants, if they are to be other than changed bytes or tokens.
    """
    rng, findings, tried = random.Random(SECONDS), {}, 0
    end = time.process_time() + SECONDS
    while time.process_time() < end if SECONDS else tried < count:
        seed = rng.choice(seeds)
        data = mutator(seed, rng) if mutator else mutate(seed, rng, text)
        tried += 1
        try:
            read(data)
        except IRBridgeError:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            findings.setdefault(place, (data, traceback.format_exc()))
    print(f"{tried} inputs, {len(findings)} kinds of findings")
    return tried, findings
