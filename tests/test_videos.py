"""Frames of videos as images."""

import json
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
from footage import film, noise, shot
from helpers import contents, photo
from PIL import Image

import odstkit
from odstkit import OdstError
from odstkit.data import Framing, video, video_sources
from odstkit.data.events import Timeline
from odstkit.data.originals import originals, picture, tiles
from odstkit.data.readers import read_source

av = pytest.importorskip("av")


def read(source="pool", keep_pixels=False):
    return read_source(source, Framing(16, keep_pixels=keep_pixels))


def pixels(images, rows=None):
    rows = np.arange(len(images)) if rows is None else np.array(rows)
    found = {place: content for place, _, content in originals(images, rows)}
    return [found[place] for place in range(len(rows))]


def seconds_shown(frames):
    return [frame[-8:, -8:].mean() / 10 for frame in frames]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((name, "libx264") for name in ("a.mp4", "a.MOV", "a.mkv", "a.ts", "a.avi")),
        *[("a.avi", "mjpeg"), ("a.webm", "libvpx-vp9"), ("a.mpg", "mpeg2video"), ("a.wmv", "wmv2")],
    ],
)
def test_each_frame_is_the_same_alone_as_in_a_row(name, codec):
    film(f"pool/{name}", 12, codec, rate=25)
    images = read()
    frames = pixels(images)
    assert not images.skipped
    assert seconds_shown(frames) == pytest.approx([float(id.split("=")[1]) for id in images.ids], abs=0.35)
    for rows in ([9], [len(images) - 1], [0, 6, 7]):
        assert np.array_equal(pixels(images, rows), [frames[row] for row in rows])


def test_a_frame_is_an_image_like_any_other():
    film("pool/fox/clip.mp4", tags={"creation_time": "2024-06-01T09:30:00Z"})
    images, rows = read(), np.arange(3)
    assert images.ids == ["fox/clip.mp4#t=0.0", "fox/clip.mp4#t=1.0", "fox/clip.mp4#t=2.0"]
    assert images.counts() == {"fox": 3}
    assert images.sizes_at(rows).tolist() == [[64, 48]] * 3
    assert Timeline(images).times()[2] == np.datetime64("2024-06-01T09:30:02")
    assert np.array_equal(images.take(rows), read(keep_pixels=True).take(rows))
    assert len(set(tiles(images, rows))) == 3
    assert picture(images, 1)[1].endswith("clip.mp4#t=1.0")
    Image.fromarray(pixels(images)[1]).save("frame.png")
    assert read("frame.png").pictures_at(rows[:1]) == images.pictures_at(rows)[1]


def test_a_source_states_its_rate():
    film("pool/a.mp4", 4)
    Path("pool/t.csv").write_text("path,label\na.mp4,fox\n")
    usual = read()
    assert read("pool/#fps=0.5").ids == usual.ids[::2]
    assert np.array_equal(read("pool/a.mp4#fps=5").hashes()[::5], usual.hashes())
    assert seconds_shown(pixels(read("pool#fps=60"))) == pytest.approx(np.arange(20) / 5, abs=0.25)
    assert read("pool/t.csv#fps=0.5").counts() == {"fox": 2}
    assert ("a.mp4", "videos are skipped with #fps=0") in read("pool#fps=0").skipped
    for rate in ("fast", "-1", "nan", "61"):
        with pytest.raises(OdstError, match="is no rate of frames"):
            read(f"pool#fps={rate}")


def test_a_frames_id_is_a_source():
    film("pool/a.mp4")
    assert read("pool/a.mp4#t=1").hashes() == read().hashes()[1]
    assert read("pool/a.mp4#t=1.6#fps=2").ids == ["a.mp4#t=1.6"]
    with pytest.raises(OdstError, match=r"The last is a\.mp4#t=2\.0"):
        read("pool/a.mp4#t=30")


def test_a_detection_without_a_frame_number_labels_no_frame():
    film("pool/a.mp4")
    shot("pool/b.jpg")
    found = [{"category": "1", "conf": 0.9, "bbox": [0.1, 0.1, 0.5, 0.5]}]
    entries = [{"file": name, "detections": found} for name in ("a.mp4", "b.jpg")]
    Path("pool/md.json").write_text(json.dumps({"images": entries, "detection_categories": {"1": "animal"}}))
    images = read("pool/md.json")
    assert images.ids == ["b.jpg"]
    assert images.skipped == (("a.mp4", "md.json does not say which of its frames is meant"),)


def test_a_variable_rate_gives_no_frame_twice():
    film("pool/a.mp4", times=[0, 100, 1250, 1300, 5500, 5600, 6000])
    assert [id.partition("=")[2] for id in read().ids] == ["0.0", "1.25", "5.5", "6.0"]


def test_frames_are_upright_with_square_pixels():
    film("pool/phone.mov", 1, turn=-90)
    film("pool/wide.mp4", 1, aspect=2)
    phone, wide = pixels(read())
    assert phone.shape == (64, 48, 3)
    assert phone[4, -4].tolist() == pytest.approx([255, 0, 0], abs=8)  # A clockwise turn takes the corner to the right.
    assert wide.shape == (48, 128, 3)


def test_many_frames_take_one_pass_and_a_late_one_a_seek(monkeypatch):
    def counted(*arguments):
        for shown in play(*arguments):
            decoded.append(shown.time)
            yield shown

    film("pool/a.mp4", 20)
    images, play, decoded = read(), video._play, []
    monkeypatch.setattr(video, "_play", counted)
    read().take(np.arange(20)[::-1])
    assert decoded == list(range(0, 19_001, 200))
    decoded.clear()
    pixels(images, [0, 19])
    assert len(decoded) <= 12


def test_a_clip_is_an_event_and_a_long_one_is_several():
    for name, seconds in (("a", 3), ("b", 4), ("long", 70)):
        film(f"pool/{name}.mp4", seconds, tags={"creation_time": "2024-06-01T09:30:00Z"})
    assert np.bincount(Timeline(read()).events()).tolist() == [3, 4, 24, 23, 23]


def test_bad_videos_are_listed_and_cost_nothing_else(monkeypatch):
    whole = film("pool/good.mp4").read_bytes()
    Path("pool/cut.mp4").write_bytes(whole[: len(whole) // 2])
    Path("pool/empty.mov").touch()
    film("pool/long.mkv", 6)
    film("pool/long.ts", 6)
    with wave.open("sound.wav", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    with av.open("sound.wav") as source, av.open("pool/sound.mov", "w") as copy:
        copy.add_stream_from_template(source.streams[0])
        copy.mux([packet for packet in source.demux() if packet.size])
    monkeypatch.setattr(video_sources, "MAX_FRAMES", 5)
    images = read()
    reasons = dict(images.skipped)
    assert len(images) == 3
    assert reasons.pop("sound.mov") == "it has sound only"
    assert "over 5 frames at 1 a second" in reasons.pop("long.mkv")
    assert "over 5 frames at 1 a second" in reasons.pop("long.ts")
    assert reasons == dict.fromkeys(
        ["cut.mp4", "empty.mov"], "not a video in a known format, or damaged, or cut off before its index"
    )
    assert len(read("pool#fps=0.5")) == 8


def grainy(time):
    return noise(64, 48, time)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mjpeg")])
def test_a_truncated_video_is_read_as_far_as_it_goes(name, codec):
    path = film(f"pool/{name}", 10, codec, draw=grainy, **({"movflags": "faststart"} if name == "a.mp4" else {}))
    whole = read().hashes()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    images = read()
    assert len(images) >= 2
    assert np.array_equal(images.hashes(), whole[: len(images)])
    assert "of 10.0 seconds, and is read up to there" in dict(images.skipped)[name]


def test_damage_in_the_middle_costs_only_its_frames():
    path = film("pool/a.mp4", 10, draw=grainy)
    whole, content = read().hashes(), bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 5000] = bytes(5000)
    path.write_bytes(content)
    images = read()
    assert len(images) >= 6
    assert np.isin(images.hashes(), whole).all()
    assert {reason for _, reason in images.skipped} == {"the video is damaged at this frame"}
    assert all(isinstance(pixels(images, [row])[0], np.ndarray) for row in range(len(images)))


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(playlist):
    film("other.ts")
    Path("list.mp4").write_text(playlist)
    images = read("list.mp4")
    assert not len(images)
    assert "not a video in a known format" in images.why_empty


def test_a_live_photo_is_its_still_and_a_traps_clip_is_read():
    for name, seconds in (("IMG_1", 3), ("TRAP_2", 6)):
        shot(f"pool/{name}.jpg")
        film(f"pool/{name}.MOV", seconds)
    images = read()
    assert images.skipped == (("IMG_1.MOV", "the motion of the Live Photo IMG_1.jpg"),)
    assert len(images) == 8


def test_a_video_hides_no_other_image():
    film("pool/a.mp4", 1)
    np.save("pool/more.npy", np.zeros((2, 8, 8, 3), np.uint8))
    assert len(read()) == 3
    shot("pool/a_preview.jpg")
    assert "a_preview.jpg" in read().ids
    assert "unpack it" in dict(read(shutil.make_archive("all", "zip", "pool")).skipped)["a.mp4"]


def test_a_search_keeps_its_rate_and_its_export_keeps_the_frames_of_a_lost_video(backbone, empty_cache):
    for label in range(2):
        film(f"pool/{label}.mp4", 4, draw=lambda time, label=label: np.asarray(photo(label, time)))
    film("example.mp4", draw=lambda time: np.asarray(photo(0, time + 1)))
    search = odstkit.find("pool#fps=2", like={"red": "example.mp4#t=2.0"}, model=str(backbone))
    search.answer({"0.mp4#t=1.0": "red", "0.mp4#t=1.6": "red", "1.mp4#t=0.0": None})
    empty_cache()
    assert odstkit.Search.open(search.path).pool.ids == search.pool.ids
    assert len(search.pool) == 16
    assert len(odstkit.Search.open(odstkit.share(search, "shared")).pool) == 16
    out = odstkit.export(search)
    before = contents(out / "images")
    assert np.array_equal(Image.open(out / "images/red/0-t1.6.png"), pixels(search.pool, [3])[0])
    Path("pool/0.mp4").unlink()
    odstkit.export(search.path)
    assert contents(out / "images").items() >= before.items()
