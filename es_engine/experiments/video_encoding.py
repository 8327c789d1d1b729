"""Writing frames to an MP4 or a GIF. They stream through FFmpeg, so that none stays in memory."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from es_engine.arrays import Array
from es_engine.errors import EngineError, UsageError, require

FrameWriter = Callable[[Array], None]  # takes an RGB image: uint8, (height, width, 3)

_OUTPUT_OPTIONS = {
    # Video players need the pixel format yuv420p, and that format needs an even width and height.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -c:v libx264 -crf 20 -movflags +faststart -f mp4",
    # Each frame has its own palette. With one palette for all, FFmpeg would keep every frame in memory.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none -f gif",
}
_LONGEST_MESSAGE = 500  # bytes of FFmpeg's own output in an error


def video_path(video: object) -> Path:
    """The user's `video` as an absolute path, if a video can be written under that name and FFmpeg is installed."""
    path = Path(video).expanduser() if isinstance(video, str | os.PathLike) else None
    if path is None or path.suffix.lower() not in _OUTPUT_OPTIONS or os.path.isdir(path):
        raise UsageError(f"video must be a file that ends in .mp4 or .gif, got {str(video)!r}")
    require("imageio_ffmpeg", "video")
    return path.absolute()


@contextlib.contextmanager
def open_video(path: Path, partial: Path, frame_shape: tuple[int, ...], fps: float) -> Iterator[FrameWriter]:
    """Give the function that adds a frame to the file `partial`, which will become `path`."""
    with tempfile.TemporaryFile() as log:
        command = _ffmpeg_command(partial, path.suffix.lower(), frame_shape, fps)
        with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log) as ffmpeg:

            def write_frame(frame: Array) -> None:
                if frame.shape != frame_shape:
                    raise UsageError(f"a video's frames must have one size, got {frame_shape} and then {frame.shape}")
                assert ffmpeg.stdin is not None
                _write_all(ffmpeg.stdin, frame.tobytes())

            yield write_frame

        if ffmpeg.returncode != 0:
            log.seek(0)
            message = log.read(_LONGEST_MESSAGE).decode(errors="replace").strip()
            raise EngineError(f"FFmpeg could not write {path}: {message}")


def _ffmpeg_command(output: Path, suffix: str, frame_shape: tuple[int, ...], fps: float) -> list[str]:
    program = require("imageio_ffmpeg", "video").get_ffmpeg_exe()
    height, width, _ = frame_shape
    input_options = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps:.4f} -i -"
    options = f"-y -loglevel error {input_options} {_OUTPUT_OPTIONS[suffix]}"
    return [program, *options.split(), f"file:{output}"]  # without `file:`, a colon in the name would mean a protocol


def _write_all(pipe: IO[bytes], content: bytes) -> None:
    """An unbuffered pipe may take only a part in each write."""
    rest = memoryview(content)
    with contextlib.suppress(BrokenPipeError):  # FFmpeg has failed, and `open_video` will report its message
        while rest:
            written = pipe.write(rest)
            rest = rest[written:]
