"""Packs a model for an instruction set other than this process's own, and runs none of its kernels.

Usage: python -m filbert.export.packer SET

It is a program because plans take their shapes from the set as they are imported. It reads the arguments of
`pack_contents` from standard input, and writes its result to standard output, both pickled.
"""

import pickle
import sys

from filbert.engines.cpu.native.instruction_sets import OWN_SETS
from filbert.engines.cpu.simd import target

if __name__ == "__main__":
    target.TARGET = OWN_SETS[sys.argv[1]]
    from filbert.export.contents import pack_contents

    pickle.dump(pack_contents(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
