"""`python -m libfp4` is fp4run: the smoke test, or with arguments any of its commands."""

import ctypes
import os
import signal
import sys

from .native import library

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handlers would wait for the C code to return
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    words = [os.fsencode(word) for word in sys.argv]
    sys.exit(library.fp4run_main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)))
