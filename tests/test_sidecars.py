"""XMP sidecars: their keywords, what they keep of the originals' own, and exporting again."""

from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from helpers import contents, photo
from searching import propose

import odstkit
from odstkit.deploy.export_folder import ExportFolder
from odstkit.deploy.xmp import BLANK, with_keywords

pytestmark = pytest.mark.usefixtures("no_model")
OWN = b"""<?xpacket begin="\xef\xbb\xbf" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="one&#xA;two"
  xmlns:d="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/">
<d:subject><rdf:Bag><rdf:li>Oslo</rdf:li></rdf:Bag></d:subject>
<lr:hierarchicalSubject><rdf:Bag><rdf:li>Places|Oslo</rdf:li></rdf:Bag></lr:hierarchicalSubject>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""
ID, COPY = "2020/0-0.jpg", Path("out/images/red/0-0")


def keywords(packet, name="{http://purl.org/dc/elements/1.1/}subject"):
    root = ElementTree.fromstring(packet if isinstance(packet, bytes) else Path(packet).read_bytes())
    return [each.text for each in root.findall(f".//{name}/{{*}}Bag/{{*}}li")]


def sidecars():
    return {name: content for name, content in contents("out").items() if ".xmp" in name}


@pytest.fixture
def search(find, monkeypatch):
    search = find(like={"red": "birds/red/0.jpg", "blue": "birds/blue/0.jpg"})
    propose(monkeypatch, ["2021/0-3.jpg", "2020/0-6.jpg"])
    search.answer({ID: "red"})
    return search


def test_keywords_stay_text_and_join_those_that_are_there():
    assert keywords(with_keywords(BLANK, ["<b>&amp; ø", "a|b"])) == ["<b>&amp; ø", "a|b"]
    merged = with_keywords(OWN, ["a|b", "Oslo"])
    assert keywords(merged) == ["Oslo", "a|b"]
    assert keywords(merged, "{*}hierarchicalSubject") == ["Places|Oslo", "a-b", "Oslo"]
    attributes = [ElementTree.fromstring(each).find(".//{*}Description").attrib for each in (OWN, merged)]
    assert attributes[0] == attributes[1]


@pytest.mark.parametrize("packet", [b"not XML", b"<a/>", b'<!DOCTYPE a [<!ENTITY b "c">]>' + BLANK])
def test_what_is_no_xmp_is_refused(packet):
    with pytest.raises(ValueError, match=r"syntax error|no RDF|document type"):
        with_keywords(packet, ["fox"])


def test_each_image_has_both_sidecars_and_the_originals_get_none(search):
    search.answer({ID: ["red", "blue"]})
    before = contents("roll")
    table = pd.read_csv(odstkit.export(search, "out", format="xmp") / "selection.csv")
    assert set(table.origin) == {"confirmed", "proposed"}
    assert len(sidecars()) == 2 * len(table)
    for row in table.itertuples():
        own = [row.label if row.origin == "confirmed" else f"{row.label} (proposed)"]
        for sidecar in (f"out/{row.file}.xmp", Path("out", row.file).with_suffix(".xmp")):
            assert sorted(keywords(sidecar)) == (["blue", "red"] if row.id == ID else own)
    assert contents("roll") == before


def test_a_change_of_mind_leaves_no_stale_sidecar(search):
    table = pd.read_csv(odstkit.export(search, "out", format="xmp") / "selection.csv")
    proposed = table[table.origin == "proposed"].iloc[0]
    search.answer({ID: None, proposed.id: proposed.label})
    table = pd.read_csv(odstkit.export(search, "out", format="xmp") / "selection.csv")
    assert keywords(f"out/{proposed.file}.xmp") == [proposed.label]
    assert list(COPY.parent.glob("0-0.*")) == []
    assert len(sidecars()) == 2 * len(table)
    odstkit.export(search, "out")
    assert sidecars() == {}


def test_a_sidecar_that_was_edited_is_never_replaced_or_deleted(search, capsys):
    odstkit.export(search, "out", format="xmp")
    COPY.with_suffix(".jpg.xmp").write_bytes(OWN)
    for _ in range(2):
        odstkit.export(search, "out", format="xmp")
        assert "Sidecars that were changed elsewhere: 1." in capsys.readouterr().out
    search.answer({ID: None})
    odstkit.export(search, "out")
    assert sidecars() == {"images/red/0-0.jpg.xmp": OWN}


def test_the_originals_own_sidecars_are_merged_and_kept_byte_for_byte(search):
    originals = {".xmp": OWN, ".jpg.xmp": b"damaged", ".CR2": b"raw"}
    for ending, content in originals.items():
        Path("roll", ID).with_suffix(ending).write_bytes(content)
    odstkit.export(search, "out")
    plain = sidecars()
    for _ in range(2):
        odstkit.export(search.path, "out", format="xmp")
        assert COPY.with_suffix(".xmp_original").read_bytes() == OWN
        assert COPY.with_suffix(".jpg.xmp_original").read_bytes() == b"damaged"
        for ending in (".xmp", ".jpg.xmp", ".CR2.xmp"):
            assert keywords(COPY.with_suffix(ending)) == ["Oslo", "red"]
        for file in Path("roll/2020").glob("0-0.*"):
            file.unlink()
    odstkit.export(search.path, "out")
    assert sidecars() == plain


def test_keywords_inside_a_photo_are_not_hidden_and_namesakes_share_no_sidecar(find):
    photo(0, 5000).save("roll/twin.jpg", xmp=OWN)
    photo(0, 5001).save("roll/twin.png")
    search = find()
    search.answer({"twin.jpg": "red", "twin.png": "red"})
    odstkit.export(search, "out", format="xmp")
    twins = {name: keywords(content) for name, content in sidecars().items() if "twin" in name}
    assert twins == {"images/red/twin.jpg.xmp": ["Oslo", "red"], "images/red/twin.png.xmp": ["red"]}


@pytest.mark.parametrize("step", ["_move_in", "_move_in_sidecars", "_tidy"])
def test_an_interrupted_export_leaves_no_stray_sidecar(search, monkeypatch, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("roll", ID).with_suffix(".xmp").write_bytes(OWN)
    odstkit.export(search, "out")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ExportFolder, step, interrupt)
        odstkit.export(search, "out", format="xmp")
    odstkit.export(search, "out")
    assert sidecars() == {"images/red/0-0.xmp": OWN}
