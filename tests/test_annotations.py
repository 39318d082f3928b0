"""COCO and MegaDetector files, as labelled images and as answers."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import photo
from PIL import Image

import odstkit
from odstkit import OdstError
from odstkit.cli.arguments import name_and_value
from odstkit.labels import Box, Feedback, LabelStore, Shown

CLASSES = ("fox", "deer")


@pytest.fixture
def pool():
    """Photos of 200 by 100 pixels. The last is stored on its side."""
    Path("pool/site").mkdir(parents=True)
    for number in range(4):
        photo(number, number, (200, 100)).save(f"pool/site/{number}.jpg")
    exif = Image.Exif()
    exif[274] = 6
    photo(0, 4, (100, 200)).save("pool/site/4.jpg", exif=exif)
    return odstkit.read_images("pool")


def saved(content, name="pool/boxes.json", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(content), encoding=encoding)
    return name


def coco(*annotations, path="site/{}.jpg", **size):
    """Each annotation is an image's number, a category, a box, and perhaps further fields."""
    names = ["Fox", "deer", "empty", "car"]
    return {
        "images": [{"id": f"i{number}", "file_name": path.format(number), **size} for number in range(5)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [
            {"image_id": f"i{image}", "category_id": str(names.index(name)), "bbox": box, **dict(*more)}
            for image, name, box, *more in annotations
        ],
    }


def megadetector():
    def detection(conf, species, belief=1.0, **more):
        found = {"category": "1", "conf": conf, "bbox": [0.1, 0.2, 0.3, 0.4]}
        return found | {"classifications": [[species, belief]]} | more

    images = [
        {"detections": [detection(0.95, "0"), detection(0.3, "1"), {"category": "9", "conf": 1}]},
        {"detections": [detection(0.95, "0", belief=0.4), detection(0.2, "1", verified=True)]},
        {"detections": []},
        {"detections": [], "manually_checked": True},
        {"failure": "Failure image access", "detections": None},
    ]
    return {
        "detection_categories": {"1": "animal"},
        "classification_categories": {"0": "fox", "1": "deer"},
        "images": [image | {"file": f"site\\{number}.jpg"} for number, image in enumerate(images)],
    }


def imported(file, pool, classes=CLASSES):
    store = LabelStore("labels.sqlite")
    store.import_csv(file, pool, classes)
    return Feedback.on(pool, store.history(), classes)


def said(feedback):
    """Each answered row's confirmed and rejected classes."""
    return {row: (set(each.names), set(each.rejected)) for row, each in feedback.verdicts.items()}


@pytest.mark.parametrize("size", [{}, {"width": 200, "height": 100}, {"width": 0, "height": None}])
@pytest.mark.parametrize("path", ["site/{}.jpg", "D:\\Survey\\Site\\{}.JPG", "{}.jpg"])
def test_coco_boxes_become_shares_of_the_upright_image(pool, path, size):
    annotations = [(0, "Fox", [0, 0, 5, 5]), (0, "Fox", [20, 10, 80, 50]), (4, "deer", [150, -2, 53, 52])]
    found = imported(saved(coco(*annotations, path=path, **size), encoding="utf-8-sig"), pool)
    assert said(found) == {0: ({"fox"}, set()), 4: ({"deer"}, set())}
    assert found.boxes == {(0, 0): (0.1, 0.1, 0.5, 0.6), (4, 1): (0.75, 0, 1, 0.5)}
    assert LabelStore("labels.sqlite").import_csv("pool/boxes.json", pool, CLASSES) == 0


def test_a_box_on_a_resized_copy_is_scaled_and_one_on_another_shape_is_left_out(pool, capsys):
    found = imported(saved(coco((0, "Fox", [20, 10, 80, 50]), width=400, height=200)), pool)
    assert found.boxes == {(0, 0): (0.05, 0.05, 0.25, 0.3)}
    found = imported(saved(coco((4, "Fox", [20, 10, 50, 50]), width=100, height=200)), pool)
    assert found.verdicts[4].names == ("fox",)
    assert (4, 0) not in found.boxes
    assert "is not the one that the file states: 1." in capsys.readouterr().out


def test_crowds_and_camera_trap_annotations_confirm_without_a_box(pool):
    annotations = [(0, "Fox", [9, 9, 99, 50], {"iscrowd": 1}), (1, "Fox", None), (1, "deer", []), (2, "empty", None)]
    found = imported(saved(coco(*annotations, (3, "deer", [7, 7, 0, 0]))), pool)
    assert said(found) == {
        0: ({"fox"}, set()),
        1: ({"fox", "deer"}, set()),
        2: (set(), {"fox", "deer"}),
        3: ({"deer"}, set()),
    }
    assert found.boxes == {}


def test_an_image_without_annotations_is_rejected_only_if_the_file_is_complete(pool, capsys):
    file = saved(coco((0, "Fox", None), (1, "car", None), (2, "deer", None, {"score": 0.4})))
    classes = (*CLASSES, "owl")
    assert said(imported(file, pool, classes)) == {0: ({"fox"}, set())}
    assert "Images without annotations give no answer: 2." in capsys.readouterr().out
    both = (set(), {"fox", "deer"})
    assert said(imported(file + "#complete=yes", pool, classes)) == {
        0: ({"fox"}, {"deer"}),
        1: both,
        2: (set(), {"fox"}),
        3: both,
        4: both,
    }


def test_of_a_detectors_file_only_what_a_person_verified_is_an_answer(pool, capsys):
    found = imported(saved(megadetector()), pool)
    assert said(found) == {1: ({"deer"}, set()), 3: (set(), {"fox", "deer"})}
    assert found.boxes[1, 1] == pytest.approx((0.1, 0.2, 0.4, 0.6))
    assert "left out: 3. To vouch for those" in capsys.readouterr().out


def test_detections_that_the_user_vouches_for_never_override_a_marked_answer(pool):
    file = saved(megadetector()) + "#confidence=0.9"
    assert said(imported(file, pool))[0] == ({"fox"}, set())
    assert said(imported(file, pool))[1] == ({"deer"}, set())
    store = LabelStore("labels.sqlite")
    store.add([Shown.of(pool, [0])[0].answer("review", "ood")], CLASSES)
    assert said(imported(file, pool))[0] == (set(), {"fox", "deer"})
    store.add(Shown.of(pool, [0])[0].confirmed("imported", ["fox"], None, boxes={"fox": Box(0, 0, 0.5, 0.5)}))
    assert imported(file, pool).boxes[0, 0] == (0, 0, 0.5, 0.5)


def test_a_detection_also_counts_for_its_broader_category(pool):
    found = imported(saved(megadetector()) + "#confidence=0.9", pool, ("animal",))
    assert found.confirmed[0].tolist() == [0, 1]


def test_copies_under_other_names_are_found_by_their_pixels(pool, capsys):
    Path("task").mkdir()
    shutil.copy("pool/site/3.jpg", "task/0.jpg")
    file = saved(coco((0, "Fox", None), path="{}.jpg"), "task/annotations/instances_default.json")
    assert said(imported(file, pool)) == {3: ({"fox"}, set())}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (coco((0, "Fox", [300, 0, 9, 9])), "", "outside the image"),
        (coco((0, "Fox", [0.1, 0.1, 0.5, 0.5])), "", "look like shares"),
        (coco((0, "Fox", [1, 2, 3])), "", r"annotations\[0\].bbox\[3\] is missing"),
        (coco((0, "Fox", [1, 2, 3, float("nan")])), "", "finite number"),
        (coco((7, "Fox", None)), "", "the image i7, which it does not list"),
        (coco((0, "Fox", None, {"score": 0.99})), "", "#confidence=0.8"),
        (coco((0, "Fox", None, {"attributes": {"score": 0.99}})), "", "#confidence=0.8"),
        (coco((0, "Fox", None), path="other/{}.jpg"), "", "not one image of the pool"),
        (coco((0, "Fox", None)), "#confidence=80", "from 0 to 1"),
        (coco((0, "Fox", None)), "#label=fax", "Did you mean 'Fox'"),
        (coco((0, "Fox", None)), "#label=car", "Rename a class or a category"),
        (coco((0, "Fox", None)), "#complete=maybe", "Choose from: yes, no"),
        ([{"image_id": 1, "score": 0.5}], "", "neither COCO nor MegaDetector"),
    ],
)
def test_a_faulty_file_imports_nothing(pool, content, options, message):
    with pytest.raises(OdstError, match=message):
        imported(saved(content) + options, pool)
    assert LabelStore("labels.sqlite").history() == []


def test_a_file_is_a_source_of_labelled_images(pool):
    content = coco((0, "Fox", None), (0, "deer", None), (1, "car", None), (2, "empty", None), path="{}.jpg")
    file = saved(content, "pool/annotations/instances.json")
    Path("pool/site/4.jpg").unlink()
    found = odstkit.inspect(file)
    assert found["classes"] == {"car": 1, "deer": 1, "Fox": 1}
    assert [each["path"] for each in found["skipped"]] == ["4.jpg"]
    assert odstkit.inspect(file + "#label=fox,deer")["classes"] == {"deer": 1, "Fox": 1}
    with pytest.raises(OdstError, match="Put the file in a folder that holds the images"):
        odstkit.inspect(saved(content, "elsewhere/boxes.json"))


def test_a_run_learns_from_a_detectors_file_only_if_the_user_vouches_for_it(start):
    files = sorted(Path("birds").rglob("*.jpg"))
    categories = {name: str(number) for number, name in enumerate(["red", "=green", "blue"], 1)}
    images = [
        {"file": str(file), "detections": [{"category": categories[file.parent.name], "conf": 0.9}]} for file in files
    ]
    saved({"detection_categories": {id: name for name, id in categories.items()}, "images": images}, "found.json")
    with pytest.raises(OdstError, match=r"found.json#confidence=0.8"):
        start("found.json")
    run = start("found.json#confidence=0.8")
    assert run.task.classes == ("=green", "blue", "red")
    assert len(run.task.labelled) + len(run.task.validation) == 48
    assert odstkit.Run.open(odstkit.share(run, "shared")).task.classes == run.task.classes


@pytest.mark.parametrize(("given", "name"), [("boxes.json#label=fox", None), ("a#1=boxes.json#label=fox", "a#1")])
def test_an_option_on_the_command_line_is_not_taken_for_a_class_name(given, name):
    assert name_and_value(given) == (name, "boxes.json#label=fox")


def example_boxes(search):
    """Each example's boxes by class, by the number in its file's name."""
    images, classes = odstkit.read_images("pool"), search.record.classes
    numbers = {content: int(id[-5]) for id, content in zip(images.ids, images.hashes().tolist(), strict=True)}
    found = {}
    for name in classes.names:
        for each in classes.examples_of(name):
            found.setdefault(numbers[each], {})[name] = classes.boxes.get(name, {}).get(each, [])
    return found


def test_a_search_starts_from_a_files_boxes(pool, find, capsys):
    half, corner = [0, 0, 100, 100], [150, 50, 50, 50]
    shared = [(1, "Fox", half), (1, "deer", corner), (2, "Fox", half), (2, "car", None)]
    shared += [(3, "Fox", half), (3, "deer", None)]
    file = saved(coco((4, "Fox", corner), (4, "Fox", half), (0, "deer", None), *shared))
    assert example_boxes(find(like=file)) == {
        0: {"deer": []},
        1: {"Fox": [(0, 0, 0.5, 1)], "deer": [(0.75, 0.5, 1, 1)]},
        2: {"car": []},
        4: {"Fox": [(0, 0, 0.5, 1), (0.75, 0.5, 1, 1)]},
    }
    assert capsys.readouterr().out.count("several classes without a box for each are left out: 1.") == 1
    assert set(example_boxes(find(like={"fox": file}, out="named"))) == {1, 2, 3, 4}
    assert set(example_boxes(find(like={"prey": file + "#label=deer"}, out="chosen"))) == {0, 1, 3}
    with pytest.raises(OdstError, match="Say which is 'owl'"):
        find(like={"owl": file}, out="unclear")


def test_a_detectors_output_is_no_example_unless_the_user_vouches_for_it(pool, find):
    file = saved(megadetector()) + "#label=fox"
    with pytest.raises(OdstError, match=r"#confidence=0\.8"):
        find(like=file)
    assert example_boxes(find(like=file + "#confidence=0.9")) == {0: {"fox": [pytest.approx((0.1, 0.2, 0.4, 0.6))]}}
