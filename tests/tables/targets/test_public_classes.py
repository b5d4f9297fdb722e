"""The class names of well-known datasets, or their oddest ones, need no option."""

import string

import pytest

from tests.drawing import put
from tests.helpers import packed
from tests.tables.targets.test_unclear_targets import read_back, with_cells

# Names that can be folders too. A bar separates them.
NAMES = {
    "CIFAR-100": "apple|aquarium_fish|bus|maple_tree|pickup_truck|table|tank|train|willow_tree",
    "Food-101": "apple_pie|cheesecake|cheese_plate|hot_dog|hot_and_sour_soup|ice_cream|pho",
    "Stanford Cars": "Ford GT Coupe 2006|Bentley Continental GT Coupe 2007|Audi S4 Sedan 2007"
    "|Audi S4 Sedan 2012|Audi TT RS Coupe 2012|Bentley Continental GT Coupe 2012",
    "CUB": "001.Black_footed_Albatross|002.Laysan_Albatross|017.Cardinal|022.Chuck_will_Widow",
    "Caltech-256": "001.ak47|002.american-flag|251.airplanes-101|257.clutter",
    "EuroSAT": "AnnualCrop|Forest|HerbaceousVegetation|Highway|PermanentCrop|River|SeaLake",
    "FER": "angry|disgust|fear|happy|neutral|sad|surprise",
    "FER+": "neutral|happiness|contempt|unknown|NF",
    "GTSRB": "00000|00001|00010|00042",
    "blood types": "A+|A-|B+|B-|AB+|AB-|O+|O-",
    "CheXpert": "No Finding|Lung Opacity|Lung Lesion|Pleural Effusion|Pleural Other|Edema",
    "PlantVillage": "Pepper,_bell___healthy|Pepper,_bell___Bacterial_spot|Tomato___Target_Spot"
    "|Corn_(maize)___Common_rust_|Tomato___Spider_mites Two-spotted_spider_mite",
    "Fruits-360": "Apple Red 1|Apple Red 2|Apple Red Yellow 1|Banana|Banana Red|Pear|Pear 2|Onion Red",
    "Chars74K": "Sample001|Sample002|Sample062",
    "State Farm": "c0|c1|c2|c9",
    "ASL": "A|B|I|N|O|Y|del|nothing|space",
    "NCT-CRC": "ADI|BACK|DEB|LYM|MUC|NORM|TUM",
    "Kvasir": "dyed-lifted-polyps|polyps|normal-z-line|normal-cecum",
    "face masks": "with_mask|without_mask|mask_weared_incorrect",
    "LFW": "Val_Ackerman|George_W_Bush|George_HW_Bush|Li_Na",
    "PANDA": "0+0|3+3|3+4|4+3|4+5|5+4|negative",
    "BI-RADS": "1|2|3|4a|4b|4c|5",
    "counts": "0|1|2|3+",
    "cards": "2|3|4|5|6|7|8|9|10|J|Q|K|A",
    "banknotes": "10|20|50|100|Background",
    "arithmetic": "0|1|2|3|4|5|6|7|8|9|+|-|=|times",
    "FairFace": "0-2|3-9|10-19|more than 70",
}
CELLS = {
    "EMNIST": [*string.digits, *string.ascii_letters],
    "EMNIST balanced": [*string.digits, *string.ascii_uppercase, *"abdefghnqrt"],
    "Places": ["/a/airfield", "/c/church/indoor", "/c/church/outdoor", "/d/desert/sand"],
    "Fashion-MNIST": ["T-shirt/top", "Shirt", "Ankle boot"],
    "Aircraft": ["707-320", "737-200", "A300B4", "F/A-18", "F-16A/B", "DC-3", "Cessna 172"],
    "signs": ["Speed limit (20km/h)", "Go straight or right", "Go straight or left", "Keep left"],
} | {dataset: names.split("|") for dataset, names in NAMES.items()}


@pytest.mark.parametrize("dataset", CELLS)
def test_as_cells(dataset):
    assert read_back(with_cells(CELLS[dataset] * 2)) == CELLS[dataset] * 2


@pytest.mark.parametrize("dataset", NAMES)
def test_as_folders(dataset):
    for number, name in enumerate(CELLS[dataset] * 2):
        put(f"in/{name}/{number // len(CELLS[dataset])}.jpg", number)
    store = packed("in", size=8)
    assert store.classes == sorted(CELLS[dataset])
    assert read_back(store) == [name.partition("/")[0] for name in store.ids]


def test_grades_may_be_much_rarer_than_the_numbers():
    cells = ["1", "2"] * 25 + ["3", "4a", "4a", "4b", "5"]
    assert read_back(with_cells(cells)) == cells
