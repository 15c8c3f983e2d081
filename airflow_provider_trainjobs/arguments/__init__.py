"""From presets, manifests, files and functions to the arguments of one job."""
