import io
import itertools
import re
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from shards import audio
from tests.shards.made import RATE, noise, prepared, recording, stored_audio

SECONDS = 3
LOSSY = {
    "constant.mp3": ("libmp3lame", {}),
    "variable.mp3": ("libmp3lame", {}),
    "variable-no-header.mp3": ("libmp3lame", {"write_xing": "0", "id3v2_version": "0"}),
    "vorbis.ogg": None,
    "opus.opus": ("libopus", {}),
    "phone.m4a": ("aac", {}),
    "bare.aac": ("aac", {}),
    "browser.webm": ("libopus", {"live": "1"}),
    "windows.wma": ("wmav2", {}),
}


def encode(path, codec, options, rate=48_000):
    """Stereo that starts loud and ends quiet, so that a length guessed from the first frames is wrong."""
    fading = np.random.default_rng(0).uniform(-0.4, 0.4, (2, SECONDS * rate)) * np.logspace(0, -3.5, SECONDS * rate)
    if codec is None:
        return soundfile.write(path, fading.T, rate)
    frame = av.AudioFrame.from_ndarray(fading.astype(np.float32), "fltp", "stereo")
    frame.sample_rate, frame.pts = rate, 0
    with av.open(str(path), "w", options=options) as container:
        quality = {"flags": "+qscale", "global_quality": "590"} if "variable" in path.name else {"b": "64000"}
        stream = container.add_stream(codec, rate, options=quality)
        container.mux(stream.encode(frame) + stream.encode(None))


def straight_decode(path):
    with av.open(str(path)) as container:
        return np.concatenate([frame.to_ndarray().T for frame in container.decode(audio=0)])


def read_all(path):
    with audio.open_audio(path) as file:
        return file.read(dtype="float32")


@pytest.mark.parametrize("name", LOSSY)
def test_any_cut_of_lossy_audio_equals_that_stretch_of_a_straight_decode(tmp_path, name):
    encode(path := tmp_path / name, *LOSSY[name] or (None, {}))
    expected = straight_decode(path)
    assert path.suffix in audio.SUFFIXES and len(expected) / 48_000 == pytest.approx(SECONDS, abs=0.1)
    with audio.open_audio(path) as file:
        assert file.frames == len(expected)

        @given(st.integers(0, len(expected) - 1), st.integers(1, 20_000))
        def cuts_agree(first, count):
            last = min(first + count, len(expected))
            cut = audio.cut(file, first / file.samplerate, last / file.samplerate)
            assert np.array_equal(soundfile.read(io.BytesIO(cut.data), always_2d=True)[0], expected[first:last])

        cuts_agree()


def test_a_lossy_recording_is_stored_as_it_decodes_and_the_same_each_time(tmp_path):
    source = recording(tmp_path, "a", noise(1))
    encode(mp3 := tmp_path / "variable.mp3", *LOSSY["variable-no-header.mp3"])
    mp3.replace(source.audio)  # under a WAV's name, as some apps save them
    dataset = prepared(tmp_path / "data", [source])
    data = stored_audio(dataset.recording_files, dataset.recording_index().to_pylist()[0])
    assert np.array_equal(soundfile.read(io.BytesIO(data))[0], straight_decode(source.audio))
    assert data[data.index(b"PEAK") + 12 :][:4] == bytes(4), "the time of writing"


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "a.mp3", "w", 16000, 1) as file:
        file.title = "Zoe"
        file.write(np.sin(np.arange(16000)) / 2)
    expected = read_all(path)
    assert b"Zoe" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Zoe", "Zoë".encode("cp1252")))
    assert np.array_equal(read_all(path), expected)


def test_damage_inside_lossy_audio_is_refused_and_a_cut_end_is_not(tmp_path):
    encode(path := tmp_path / "a.aac", "aac", {})
    whole, length = path.read_bytes(), len(read_all(path))
    path.write_bytes(whole[:-40])
    assert length - 2048 <= len(read_all(path)) <= length
    path.write_bytes(whole[:9000] + b"\x55" * 2000 + whole[11_000:])
    with pytest.raises(ValueError, match="damaged at"):
        read_all(path)


def encode_noise(path, codec, options):
    """Write 12 s of mono noise at a constant level, so that a byte offset is proportional to a time."""
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, (1, 12 * 16_000)).astype(np.float32)
    if codec in ("VORBIS", "OPUS"):
        return soundfile.write(path, samples.T, 16_000, codec, format="OGG")
    frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
    frame.sample_rate = 16_000
    frame.pts = 0
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 16_000, layout="mono", options={"b": "32000"})
        container.mux(stream.encode(frame) + stream.encode(None))


@pytest.mark.parametrize("codec", ["VORBIS", "OPUS", "flac"])
def test_damage_in_any_ogg_page_is_refused(tmp_path, codec):
    encode_noise(path := tmp_path / "a.oga", codec, {})
    content = path.read_bytes()
    assert len(read_all(path)) > 0
    offsets = [match.start() for match in re.finditer(b"OggS", content)]
    assert len(offsets) > 6
    for start, end in itertools.pairwise([*offsets[2:], len(content)]):
        damaged = [content[:index] + bytes([content[index] ^ 255]) + content[index + 1 :] for index in (start, end - 1)]
        damaged.append(content[: end - 1])
        if end < len(content):
            damaged.append(content[:start] + content[end:])
        for variant in damaged:
            path.write_bytes(variant)
            with pytest.raises(ValueError, match="damaged in the Ogg page at byte"):
                read_all(path)


def test_chained_ogg_streams_and_a_trailing_tag_are_not_damage(tmp_path):
    encode_noise(path := tmp_path / "a.opus", "OPUS", {})
    path.write_bytes(path.read_bytes() * 2 + b"TAG" + b" " * 125)
    assert len(read_all(path)) == 24 * 48_000


@pytest.mark.parametrize("cluster_index", [0, 1, 5])
@pytest.mark.parametrize("live", ["0", "1"])
def test_a_damaged_webm_cluster_is_refused(tmp_path, cluster_index, live):
    encode_noise(path := tmp_path / "a.webm", "libopus", {"live": live, "cluster_time_limit": "1000"})
    assert len(read_all(path)) == 12 * 48_000
    content = bytearray(path.read_bytes())
    offset = [match.start() for match in re.finditer(b"\x1f\x43\xb6\x75", content)][cluster_index]
    content[offset + 9 : offset + 300] = bytes(291)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"damaged at {cluster_index}\.\d s, where its timestamps skip [01]\.\d\d s"):
        read_all(path)


def test_timestamp_jitter_of_a_browser_recording_is_not_damage(tmp_path):
    encode_noise(source_path := tmp_path / "a.webm", "libopus", {})
    with av.open(str(source_path)) as source, av.open(str(tmp_path / "b.webm"), "w") as output:
        stream = output.add_stream_from_template(source.streams.audio[0])
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.pts = packet.dts = packet.pts + 15 * (index % 2) + index // 3  # ms, with 0.2 s of clock drift
            packet.stream = stream
            output.mux(packet)
    assert np.array_equal(read_all(tmp_path / "b.webm")[:500_000], read_all(source_path)[:500_000])


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.m4a", "aac", {"movflags": "faststart"}), ("a.webm", "libopus", {}), ("a.mp3", "libmp3lame", {})],
)
def test_half_of_a_file_that_declares_its_duration_is_refused(tmp_path, name, codec, options):
    encode_noise(path := tmp_path / name, codec, options)
    with audio.open_audio(path) as file:
        assert file.frames / file.samplerate == pytest.approx(12, abs=0.1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=r"truncated: the header declares 12\.\d s, and [56]\.\d s can be decoded"):
        read_all(path)


def encode_wav(samples, subtype="PCM_16", sample_rate=RATE):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, sample_rate, subtype, format="WAV")
    return buffer.getvalue()


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW", "NMS_ADPCM_16"])
@pytest.mark.parametrize("trailer", [b"", b"LIST" + struct.pack("<I", 4) + b"INFO"])
def test_concatenated_wav_files_are_read_without_their_headers(tmp_path, subtype, trailer):
    parts = [encode_wav(noise(seed, seconds) / 2**15, subtype) for seed, seconds in enumerate((0.5, 1.00025, 0.01))]
    (path := tmp_path / "a.wav").write_bytes(trailer.join(parts))
    expected = np.concatenate([soundfile.read(io.BytesIO(part), dtype="float32")[0] for part in parts])
    assert np.array_equal(read_all(path), expected)


@pytest.mark.parametrize("declared_size", [0, 2**32 - 1])
def test_concatenated_wav_files_with_placeholder_sizes(tmp_path, declared_size):
    parts = [encode_wav(noise(seed)) for seed in (1, 2)]
    content = b"".join(part[:40] + struct.pack("<I", declared_size) + part[44:] for part in parts)
    (path := tmp_path / "a.wav").write_bytes(content)
    assert np.array_equal(read_all(path), np.concatenate([noise(1), noise(2)]) / 2**15)


def test_wav_parts_that_cannot_be_joined_are_refused(tmp_path):
    first = encode_wav(noise(1))
    (path := tmp_path / "a.wav").write_bytes(first + encode_wav(noise(2), sample_rate=8000))
    with pytest.raises(ValueError, match=r"changes from 4000 Hz .* to 8000 Hz"):
        read_all(path)
    path.write_bytes(first + first[36:])
    with pytest.raises(ValueError, match="more than one data chunk"):
        read_all(path)


@pytest.mark.parametrize(
    ("extension", "subtype"),
    [
        *(
            ("wav", subtype)
            for subtype in soundfile.available_subtypes("WAV")
            if not subtype.startswith(("MPEG", "GSM"))
        ),
        *(("au", subtype) for subtype in ("G721_32", "G723_24", "G723_40")),
        ("aiff", "IMA_ADPCM"),
        ("caf", "ALAC_24"),
    ],
)
def test_every_codec_of_soundfile_gives_the_samples_that_it_decodes(tmp_path, extension, subtype):
    soundfile.write(path := tmp_path / f"a.{extension}", noise(1) / 2**15, RATE, subtype)
    expected, _ = soundfile.read(path, dtype="float32")
    assert np.array_equal(read_all(path), expected)
    with audio.open_audio(path) as file:
        assert np.array_equal(audio.read_span(file, 1.25, 1.5)[:, 0], expected[5000:6000])


@pytest.mark.parametrize("share", [0, 0.5, 2])
def test_a_wav_is_read_to_its_end_whatever_its_header_says(tmp_path, share):
    soundfile.write(path := tmp_path / "a.wav", noise(1), RATE)
    wav, claimed = bytearray(path.read_bytes()), round(share * noise(1).nbytes)
    wav[4:8], wav[40:44] = struct.pack("<I", claimed + 36), struct.pack("<I", claimed)
    path.write_bytes(wav)
    assert np.array_equal(read_all(path), noise(1) / 2**15)


@pytest.mark.parametrize("tail", [b"iXML" + struct.pack("<I", 900) + b"x" * 900, b"ID3\x03" + b"\x7f" * 900, b"\r\n"])
def test_what_follows_the_audio_of_a_wav_is_not_heard(tmp_path, tail):
    soundfile.write(path := tmp_path / "a.wav", noise(1), RATE)
    path.write_bytes(path.read_bytes() + tail)
    assert np.array_equal(read_all(path), noise(1) / 2**15)


def test_a_flac_that_does_not_give_its_length_is_read_exactly(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", noise(1), RATE)
    flac = bytearray(path.read_bytes())
    flac[22:26] = bytes(4)
    path.write_bytes(flac)
    assert np.array_equal(read_all(path), noise(1) / 2**15)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"", "is empty"),
        (b"some notes", "unreadable audio"),
        (b"ffconcat version 1.0\nfile other.wav\n", "unreadable audio"),
    ],
)
@pytest.mark.parametrize("name", ["a.wav", "a.mp3", "a.m4a"])
def test_a_file_that_is_not_audio_is_named_for_what_it_is(tmp_path, name, content, message):
    soundfile.write(tmp_path / "other.wav", noise(1), RATE)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_all(tmp_path / name)


def heard(*channels):
    buffer = io.BytesIO()
    soundfile.write(buffer, np.stack(channels, axis=1), RATE, "FLOAT", format="WAV")
    return audio.decode(buffer.getvalue())


def test_channels_are_averaged_unless_they_cancel():
    left, right = (noise(seed).astype(np.float32) / 2**15 for seed in (1, 2))
    assert np.array_equal(heard(left, right).samples, (left + right) / 2)
    assert np.array_equal(heard(left, 0 * left).samples, left / 2)
    assert np.array_equal(heard(left, -left).samples, left)
    assert np.array_equal(heard(-0.8 * left, left).samples, left)


def test_a_dc_offset_is_removed_and_a_slow_swing_is_kept():
    quiet = noise(1).astype(np.float32) / 2**21
    assert np.allclose(heard(quiet + 0.05).samples, quiet - quiet.mean(), atol=1e-7)
    swinging = quiet + 1.8 * quiet.std()
    assert np.array_equal(heard(swinging).samples, swinging)


def test_faults():
    sound = noise(1) / 2**15
    assert audio.fault(heard(sound)) is None and audio.fault(heard(sound, -sound)) is None
    assert audio.fault(heard(0 * sound)) == audio.fault(heard(0 * sound + 0.3)) == "silent"
    assert audio.fault(heard(sound[:399])) == audio.fault(heard(sound[:0])) == "too short"
