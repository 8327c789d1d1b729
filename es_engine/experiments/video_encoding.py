"""Writing frames to an MP4 or a GIF. They stream through FFmpeg, so that none stays in memory."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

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
def writing(path: Path) -> Iterator[None]:
    """Turn an error of the disk into a message for the user."""
    try:
        yield
    except OSError as error:
        raise EngineError(f"cannot write {path}: {error.strerror}") from error


@contextlib.contextmanager
def open_video(path: Path, partial: Path, frame_shape: tuple[int, ...], fps: float) -> Iterator[FrameWriter]:
    """Give the function that adds a frame. The whole video then goes to the file `partial`, which will become `path`.

    Until then it is in a file without a name, which the system removes however the process ends.
    """
    with contextlib.ExitStack() as stack:
        with writing(path):
            video = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
            log = stack.enter_context(tempfile.TemporaryFile())
        command = _ffmpeg_command(video.fileno(), path.suffix.lower(), frame_shape, fps)
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        with subprocess.Popen(command, bufsize=0, pass_fds=[video.fileno()], **streams) as ffmpeg:

            def write_frame(frame: Array) -> None:
                if frame.shape != frame_shape:
                    raise UsageError(f"a video's frames must have one size, got {frame_shape} and then {frame.shape}")
                assert ffmpeg.stdin is not None
                try:
                    _write_all(ffmpeg.stdin, frame.tobytes())
                except BrokenPipeError:
                    ffmpeg.wait()
                    raise

            try:
                yield write_frame
            except Exception:
                has_ffmpeg_failed = bool(ffmpeg.returncode)  # Its own message then says more than a broken pipe.
                if not has_ffmpeg_failed:
                    raise

        if ffmpeg.returncode != 0:
            raise _ffmpeg_error(path, ffmpeg.returncode, log)
        with writing(path), partial.open("wb") as copy:
            shutil.copyfileobj(video, copy)


def _ffmpeg_command(descriptor: int, suffix: str, frame_shape: tuple[int, ...], fps: float) -> list[str]:
    program = require("imageio_ffmpeg", "video").get_ffmpeg_exe()
    height, width, _ = frame_shape
    input_options = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps:.4f} -i -"
    options = f"-y -loglevel error {input_options} {_OUTPUT_OPTIONS[suffix]}"
    return [program, *options.split(), f"/proc/self/fd/{descriptor}"]


def _ffmpeg_error(path: Path, status: int, log: IO[bytes]) -> EngineError:
    log.seek(0)
    message = log.read(_LONGEST_MESSAGE).decode(errors="replace").strip()
    if status < 0:
        message = f"{signal.strsignal(-status)}. {message}".strip()
    if not message:  # A full disk takes no log either.
        message = f"it ended with status {status} and no message; is the disk full?"
    return EngineError(f"FFmpeg could not write {path}: {message}")


def _write_all(pipe: IO[bytes], content: bytes) -> None:
    """An unbuffered pipe may take only a part in each write."""
    rest = memoryview(content)
    while rest:
        written = pipe.write(rest)
        rest = rest[written:]
