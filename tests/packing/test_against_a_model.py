"""Random changes, kills and damage: after each, the store equals a simple model or is untouched."""

import itertools
import os
import random
import sys
from pathlib import Path

import pytest

import pipeprep
from pipeprep.files import tree
from tests.drawing import number_in, put
from tests.helpers import bytes_of, flip

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate")


class World:
    """`rows` is the model: each id's image and label."""

    def __init__(self, path, seed):
        self.path, self.random, self.fresh = path, random.Random(seed), itertools.count()
        self.rows, self.published, self.folds = {}, {}, {}
        for _ in range(9):
            self.add()

    def pick(self):
        return self.random.choice(sorted(self.rows))

    def draw(self, name, label):
        number = next(self.fresh) % 1000
        self.rows[name] = number, label
        os.utime(put(f"in/{name}.bmp", number), (10**9, 10**9))

    def add(self):
        self.draw(f"im{self.random.randrange(10**6)}", len(self.rows) % 3)

    def change(self):
        name = self.pick()
        self.draw(name, self.rows[name][1])

    def swap(self):
        one, other = self.random.sample(sorted(self.rows), 2)
        for old, new in ((one, "spare"), (other, one), ("spare", other)):
            os.rename(f"in/{old}.bmp", f"in/{new}.bmp")
        (first, label), (second, other_label) = self.rows[one], self.rows[other]
        self.rows[one], self.rows[other] = (second, label), (first, other_label)

    def remove(self):
        if len(self.rows) > 6:
            os.unlink(f"in/{(name := self.pick())}.bmp")
            del self.rows[name]

    def relabel(self):
        name = self.pick()
        self.rows[name] = self.rows[name][0], self.random.randrange(3)

    def damage(self):
        files = (
            [self.path] if self.path.is_file() else list(filter(Path.is_file, self.path.rglob("*")))
        )
        if files:
            file = self.random.choice(sorted(files))
            flip(file, self.random.randrange(file.stat().st_size))

    def kill(self):
        """Pack in a child that dies just before one of its changes to the disk."""
        moment, steps = self.random.randrange(25), itertools.count()
        was_whole = pipeprep.verify(self.path).ok

        def die(event, arguments):
            writes = event in CHANGES or (
                event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            )
            if writes and next(steps) == moment:
                os._exit(9)

        if not (child := os.fork()):
            sys.addaudithook(die)
            try:
                self.call()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        if pipeprep.verify(self.path).ok:
            if self.read()[0] != self.published or not was_whole:
                self.check()
        else:  # A TFRecord folder is absent between its two renames.
            assert not was_whole or not self.path.exists()

    def call(self, **options):
        lines = "".join(f"{name},{label}\n" for name, (_, label) in self.rows.items())
        labels = put("t.csv", "id,label\n" + lines + "never,2\n")
        return pipeprep.pack(
            "in", self.path, size=4, labels=labels, subset=True, folds=3, quiet=True, **options
        )

    def read(self):
        with pipeprep.open(self.path) as store:
            rows = zip(map(number_in, store), store.targets.tolist(), strict=True)
            folds = store.table["fold"].tolist()
            return dict(zip(store.ids, rows, strict=True)), dict(zip(store.ids, folds, strict=True))

    def check(self, overwritten=False):
        assert pipeprep.verify(self.path).ok
        rows, folds = self.read()
        assert list(rows.items()) == list(self.rows.items())
        assert overwritten or self.folds.items() <= folds.items()
        self.published, self.folds = rows, folds

    def pack(self):
        was_whole = pipeprep.verify(self.path).ok
        before = bytes_of(self.path) if self.path.exists() else None
        try:
            self.call()
        except pipeprep.StoreError as error:
            would_lose = not self.published.keys() <= self.rows.keys()
            assert would_lose or not was_whole, error
            assert before is None or bytes_of(self.path) == before
            if "past recognising" in str(error):
                self.path.unlink()
            self.call(overwrite=True)
            self.check(overwritten=True)
        else:
            self.check()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="kills a forked child")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("seed", "steps"), [(0, 60), (1, 60), (2, 60), pytest.param(3, 600, marks=pytest.mark.long)]
)
def test_the_store_follows_the_model(path, seed, steps, monkeypatch):
    monkeypatch.setattr(tree, "_SETTLED_NS", 0)  # So that the cache of file times is in play.
    world = World(path, seed)
    actions = ["add", "change", "swap", "remove", "relabel", "damage", "kill", "pack"]
    for action in world.random.choices(actions, [3, 2, 2, 1, 2, 1, 3, 4], k=steps):
        getattr(world, action)()
    world.pack()
    assert sorted(entry.name for entry in Path().iterdir()) == ["in", "t.csv", path.name]
