"""Frames into an MP4 or a GIF, through FFmpeg, so that none is held in memory."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from es_engine.errors import EngineError, UsageError, require

Frame = NDArray[np.uint8]  # (height, width, 3)

_ENCODINGS = {
    # Players need yuv420p, which needs even sides.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -c:v libx264 -crf 20 -movflags +faststart -f mp4",
    # One palette for the whole film would keep every frame until the last.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none -f gif",
}


def film_path(video: object) -> Path:
    path = Path(video).expanduser() if isinstance(video, str | os.PathLike) else Path()
    if path.suffix.lower() not in _ENCODINGS or os.path.isdir(path):
        raise UsageError(f"video must be a file that ends in .mp4 or .gif, got {str(video)!r}")
    require("imageio_ffmpeg", "video")
    return path


@contextlib.contextmanager
def film(path: Path, shape: tuple[int, ...], rate: float) -> Iterator[Callable[[Frame], None]]:
    """Gives the function that adds a frame. A file that is there already is replaced only by a whole film."""
    part = path.absolute().with_name(f".{path.name}.{os.getpid()}.part")
    try:
        part.parent.mkdir(parents=True, exist_ok=True)
        part.touch()
    except OSError as error:
        raise EngineError(f"cannot write {path}: {error.strerror}") from error
    command = [require("imageio_ffmpeg", "video").get_ffmpeg_exe(), "-y", "-loglevel", "error"]
    command += f"-f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {rate:.4f} -i -".split()
    command += [*_ENCODINGS[path.suffix.lower()].split(), f"file:{part}"]
    try:
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log) as encoder:

                def add(frame: Frame) -> None:
                    if frame.shape != shape:
                        raise UsageError(f"a video's frames must have one size, got {shape} and then {frame.shape}")
                    assert encoder.stdin is not None
                    rest = memoryview(frame.tobytes())
                    with contextlib.suppress(BrokenPipeError):  # its own message follows
                        while rest:
                            rest = rest[encoder.stdin.write(rest) :]

                yield add
            if encoder.returncode:
                log.seek(0)
                raise EngineError(f"FFmpeg could not write {path}: {log.read(500).decode(errors='replace').strip()}")
        os.replace(part, part.with_name(path.name))
    finally:
        part.unlink(missing_ok=True)
