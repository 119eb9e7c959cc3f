import shutil
from pathlib import Path

import pytest
import torch

from pbtools import PBToolsError
from pbtools.core.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from pbtools.experiments.recipes.paper import Paper

RELEASED = Path(__file__).parents[1] / "released/format-1/unfinished-paper/T-600"


@pytest.mark.parametrize("released", [False, True])
def test_any_changed_byte_of_the_header_is_reported_or_harmless(tmp_path, released):
    path = Path(shutil.copy(RELEASED / "sgd.safetensors", tmp_path))
    whole = read_checkpoint(tmp_path, "sgd")
    if not released:
        write_checkpoint(tmp_path, "sgd", Checkpoint(*whole), Paper.new("T-600"))
    content, reported = path.read_bytes(), 0
    for place in range(8 + int.from_bytes(content[:8], "little")):
        for byte in {content[place] ^ 1, *b"I2"} - {content[place]}:
            path.write_bytes(content[:place] + bytes([byte]) + content[place + 1 :])
            try:
                found = read_checkpoint(tmp_path, "sgd")
            except PBToolsError as error:
                assert f"{path} is truncated or damaged; delete that one file" in str(error)
                reported += 1
                continue
            torch.testing.assert_close(found.state, whole.state, rtol=0, atol=0)
            # The release kept no checksum of the time and the hardware.
            assert released or found[1:] == whole[1:]
    assert reported > 1000
