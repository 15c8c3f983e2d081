"""Runs as sitecustomize, so that the image's own Python also reads the .pth files of the job's requirements."""

import os
import site
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
_overlay = os.path.dirname(_folder)
_packages = os.path.join(_overlay, "packages")

if sys.prefix != os.path.join(_overlay, "venv") and _packages in sys.path:
    _before = list(sys.path)
    for _name in sorted(os.listdir(_packages)):
        if _name.endswith(".pth") and _name != "zz-trainjob-image.pth":
            site.addpackage(_packages, _name, {*sys.path})
    # An editable project must win over a copy of it in the image.
    _place = _before.index(_packages) + 1
    sys.path[:] = _before[:_place] + [_entry for _entry in sys.path if _entry not in _before] + _before[_place:]

# The image may have a sitecustomize too. Python expects that it may not.
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
