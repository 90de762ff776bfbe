"""The paper's showcases, with a scripted model and real commands. `test_ordinary_user.py` runs them without root."""

import wave

import pytest

import sandloop
from tests.scripted import bash, submit


def work(scripted, folder, *commands):
    model = scripted(*map(bash, commands), submit("Done."))
    result = sandloop.run("Show what you can do.", out=folder, timeout=600, **model.options)
    assert result.stop_reason == "done"
    return result


@pytest.mark.slow
def test_opsin_from_apt_turns_a_name_into_smiles(scripted, tmp_path):
    install = "apt-get update && apt-get install -y default-jre-headless libopsin-java"
    convert = "echo 'acetic acid' | java -jar /usr/share/java/opsin-cli.jar -osmi >output/answer.txt"
    assert work(scripted, tmp_path, install, convert).answer == "C(C)(=O)O"


@pytest.mark.slow
def test_a_library_from_pip_draws_a_map(scripted, tmp_path, events_in):
    draw = "python -c \"import folium; folium.Map([48.8566, 2.3522]).save('output/map.html')\""
    work(scripted, tmp_path, "pip install folium", draw)
    assert "48.8566" in (tmp_path / "files/map.html").read_text()
    assert {event["allowed"] for event in events_in(tmp_path, "network")} == {True}


def test_the_standard_tools_write_a_sound(scripted, tmp_path):
    script = """python - <<'END'
import numpy as np
from scipy.io import wavfile
wavfile.write("output/a.wav", 8000, (9000 * np.sin(2 * np.pi * 440 * np.arange(8000) / 8000)).astype("int16"))
END"""
    work(scripted, tmp_path, script)
    with wave.open(str(tmp_path / "files/a.wav")) as sound:
        assert (sound.getframerate(), sound.getnframes()) == (8000, 8000)
