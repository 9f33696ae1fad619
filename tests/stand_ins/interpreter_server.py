"""A real interpreter for the Java and C++ stand-ins. In: a model, then inputs. Out: each one's outputs.

Every piece is its length, as four big-endian bytes, and its bytes.
"""

import sys

import numpy as np

from moelite.firmware_harness.runner import Model


def read():
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4)))


model = Model(read(), *sys.argv[1:])
(details,) = model.interpreter.get_input_details()
while raw := read():
    outputs = model(np.frombuffer(raw, details["dtype"]).reshape(details["shape"]))
    for output in [*outputs, np.empty(0)][:2]:
        sys.stdout.buffer.write(output.nbytes.to_bytes(4) + output.tobytes())
    sys.stdout.buffer.flush()
