"""Access to the samples that releases wrote: format-1/ by d74c391, format-2/ by c8e7ae4."""

import json
import tarfile
from pathlib import Path

SAMPLES_DIRECTORY = Path(__file__).parent
FORMATS = ("format-1", "format-2")


def read_json(relative_path):
    return json.loads((SAMPLES_DIRECTORY / relative_path).read_text("utf-8"))


def read_archive(relative_path):
    with tarfile.open(SAMPLES_DIRECTORY / relative_path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def extract_archive(relative_path, output_directory):
    with tarfile.open(SAMPLES_DIRECTORY / relative_path) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory
