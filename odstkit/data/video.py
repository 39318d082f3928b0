"""One video file: when its frames are shown, and their upright pixels. All times are milliseconds from its start."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from odstkit.data.capture import NO_TIME, parse_time
from odstkit.data.containers import Content, Undecodable
from odstkit.data.shard import content_hash

TYPES = "3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ts webm wmv"
ENDINGS = tuple(f".{ending}" for ending in TYPES.split())
OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv", "protocol_whitelist": "none"}
"""FFmpeg may read only these formats, and may open nothing itself. So no playlist leads to another file or address."""
INDEXED = ("mov", "matroska")
"""The formats in which a frame has the same time after a seek as when the video is played from its start."""
SEEK_PAST = 3000
"""How far ahead a frame must be for a seek to be tried."""
DATE_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date")
"""The first has a phone's local time, and the second is in UTC."""
KEY_BYTES = 1 << 18
MAX_ASPECT = 4


class Survey(NamedTuple):
    """What is known of a video before any frame is decoded."""

    times: list[int]
    """The times of the frames to take."""
    length: int = 0
    began: int = NO_TIME
    """When it was recorded, as a `Capture.time`."""
    key: int = 0
    """A number that tells it from other videos, whatever its name."""
    problem: str = ""
    """Why some or all of it cannot be read."""


class Shown(NamedTuple):
    time: int
    frame: Any
    aspect: float
    """How much wider than high its pixels are."""
    after_damage: bool


def is_video(name: str) -> bool:
    return name[-5:].lower().endswith(ENDINGS)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The file's stream of moving pictures."""
    import av

    with path.open("rb") as file:
        try:
            container = av.open(file, container_options=OPTIONS, metadata_errors="replace")
        except (av.FFmpegError, OSError):
            raise Undecodable("not a video in a known format, or damaged, or cut off before its index") from None
        with container:
            cover = av.stream.Disposition.attached_pic
            stream = next((each for each in container.streams.video if not each.disposition & cover), None)
            if stream is None:
                raise Undecodable("it has sound only" if container.streams.audio else "it has no pictures")
            if stream.codec_context is None:
                raise Undecodable("its pictures are in a format that FFmpeg cannot decode")
            most = 2 * (Image.MAX_IMAGE_PIXELS or 1 << 29)
            if stream.width * stream.height > most:
                raise Undecodable(f"its frames have more than {most:,} pixels")
            # Answers are kept by a frame's pixels, so those must be the same on every processor.
            stream.codec_context.options = {"flags": "+bitexact", "idct": "simple", "max_pixels": str(most)}
            yield stream


def _packets(stream: Any) -> Iterator[Any]:
    """The stream's packets, as far as the file can be read."""
    import av

    with suppress(av.FFmpegError):
        yield from (packet for packet in stream.container.demux(stream) if packet.size)


def _milliseconds(stream: Any, timestamp: int) -> int:
    return round(1000 * (timestamp - (stream.start_time or 0)) * stream.time_base)


def _stated_length(stream: Any) -> int:
    """The length that the header gives, or 0. That of the whole file is passed over, as its sound may last longer."""
    if stream.container.format.name == "avi":  # FFmpeg shortens the duration of an AVI file that is cut off.
        return round(1000 * stream.frames * stream.time_base)
    if stream.duration:
        return round(1000 * stream.duration * stream.time_base)
    with suppress(ValueError):
        hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "").split(":"))  # Matroska's tag.
        return round(1000 * (3600 * hours + 60 * minutes + seconds - (stream.start_time or 0) * stream.time_base))
    return 0


def survey(path: Path, rate: float, most: int) -> Survey:
    """Choose the first frame of every 1 / `rate` seconds. A video that would give more than `most` is refused."""
    too_long = f"it has over {most:,} frames at {rate:g} a second: cut it, or end the source with a lower #fps=RATE"
    with _opened(path) as stream:
        stated, length, firsts = _stated_length(stream), 0, dict[int, int]()
        if stated * min(rate, stream.average_rate or rate) > 1000 * most:
            raise Undecodable(too_long)
        for packet in _packets(stream):
            timestamp = packet.dts if packet.pts is None else packet.pts
            if packet.is_discard or packet.is_corrupt:
                continue
            time = length if timestamp is None else max(0, _milliseconds(stream, timestamp))
            length = max(length, time + round(1000 * (packet.duration or 0) * stream.time_base))
            slot = int(round(time * rate / 1000, 6))
            firsts[slot] = min(time, firsts.get(slot, time))
            if len(firsts) > most:
                raise Undecodable(too_long)
        tags = stream.container.metadata
    if not firsts:
        raise Undecodable("it has no frame that can be read")
    cut = f"it is cut off after {length / 1000:.1f} of {stated / 1000:.1f} seconds, and is read up to there"
    began = parse_time(next((tags[tag] for tag in DATE_TAGS if tag in tags), ""))
    return Survey(sorted(firsts.values()), length, began, _key(path), cut if length < stated - 1000 else "")


def _key(path: Path) -> int:
    with path.open("rb") as file:
        start = file.read(KEY_BYTES)
        file.seek(max(0, path.stat().st_size - KEY_BYTES))
        return content_hash(start + file.read())


def _play(path: Path, start: int) -> Iterator[Shown]:
    """Each frame, from a key frame before `start` or else from the beginning.

    After damage, frames are left out until the next key frame, since a decoder would only guess at them.
    """
    import av

    with _opened(path) as stream:
        if start > SEEK_PAST and stream.container.format.name.startswith(INDEXED):
            with suppress(av.FFmpegError):
                stream.container.seek((stream.start_time or 0) + int(start / 1000 / stream.time_base), stream=stream)
        aspect, step = float(stream.sample_aspect_ratio or 1), round(1000 / (stream.average_rate or 25))
        time, damaged = -step, False
        for packet in chain(_packets(stream), [None]):  # None asks for the frames that the decoder still holds.
            try:
                frames = stream.codec_context.decode(packet)
            except av.FFmpegError:
                frames, damaged = [], True
            for frame in frames:
                timestamp = frame.best_effort_timestamp
                time = time + step if timestamp is None else _milliseconds(stream, timestamp)
                if frame.is_corrupt or (damaged and not frame.key_frame):
                    damaged = True
                else:
                    yield Shown(time, frame, aspect, damaged)
                    damaged = False


def _pixels(shown: Shown) -> np.ndarray:
    """The frame as a player shows it: in RGB, with square pixels, and upright."""
    from av.video.reformatter import Interpolation

    frame, exact = shown.frame, Interpolation.BITEXACT | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    width = max(1, round(frame.width * min(shown.aspect, MAX_ASPECT)))
    rgb = frame.reformat(width, frame.height, "rgb24", interpolation=Interpolation.BICUBIC | exact)
    return np.ascontiguousarray(np.rot90(rgb.to_ndarray(), round(frame.rotation / 90)))


class _Player:
    """Finds frames in one pass if they are asked for in order, and seeks over long gaps."""

    def __init__(self, path: Path) -> None:
        self.path, self.asked = path, math.inf
        self.frames: Iterator[Shown] = iter(())
        self.shown: Shown | None = None

    def at(self, time: int) -> np.ndarray:
        if time < self.asked or (self.shown and time > self.shown.time + SEEK_PAST):
            self._seek(time)
        self.asked = time
        while self.shown and self.shown.time < time:
            self.shown = next(self.frames, None)
        if self.shown is None or (self.shown.after_damage and self.shown.time > time):
            raise Undecodable("the video is damaged at this frame")
        return _pixels(self.shown)

    def _seek(self, time: int) -> None:
        """Move to a key frame before `time`, unless playing on gets there sooner."""
        for start in (time, time - SEEK_PAST, 0):  # A seek may land just after its target.
            frames = _play(self.path, start)
            first = next(frames, None)
            if not start or (first and first.time <= time):
                break
        if time < self.asked or (first and self.shown and first.time > self.shown.time):
            self.frames, self.shown = frames, first


def read_frames(path: Path, times: Sequence[int]) -> Iterator[Content]:
    """The pixels of the frame at each time, or the error that came of reading it."""
    player = _Player(path)
    for time in times:
        try:
            yield player.at(time)
        except Undecodable as error:
            yield error
        except (ImportError, MemoryError, OSError) as error:  # The file is not at fault, so the next frame starts anew.
            player = _Player(path)
            yield error
        except Exception as error:  # Codecs raise many kinds of error, and one bad frame must not end a run.
            yield Undecodable(f"cannot be decoded: {error}")


def frame_rate(path: Path) -> float:
    """The video's own frames a second, on average."""
    with _opened(path) as stream:
        return float(stream.average_rate or stream.guessed_rate or 25)
