"""Python runs this at its start, in the job's pods. Any version must be able to read it."""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
try:
    _hook = __import__("trainjob_hook")
    _hook.install(_folder, __import__("trainjob_stacks").Sampler)
except Exception:  # The program must start whatever goes wrong here, as in a Python that is too old.
    pass

# From here on, all is as if this file were not on the path. Python expects that the image may have no such module.
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]
sys.modules.pop("trainjob_hook", None)
sys.modules.pop("trainjob_stacks", None)
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
