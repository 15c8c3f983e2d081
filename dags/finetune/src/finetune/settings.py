"""What all three commands are told."""

import argparse
from pathlib import Path

import yaml


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--config", type=read_config, default="configs/base.yaml")
    arguments.add_argument("--folder", type=Path, default="output", help="for the data, the checkpoints and the model")
    return arguments


def read_config(path):
    return yaml.safe_load(Path(path).read_bytes())
