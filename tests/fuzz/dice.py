"""The random choices of one trial."""

import math
import random

from hypothesis import given, settings


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.notes = []

    def note(self, *things):
        """Describes the case, to be shown if it fails."""
        self.notes += map(repr, things)

    def pick(self, *options):
        """Repeat an option to get it more often."""
        return self.choice(options)

    def chance(self, probability):
        return self.random() < probability

    def size(self, most, least=1):
        """Any order of magnitude is as likely as another, and the edges of vectors are likelier."""
        size = int(math.exp(self.uniform(0, math.log(max(most, 1) + 1))))
        if size > 8 and self.chance(0.4):
            size = size - size % self.pick(4, 8, 16) + self.pick(0, 0, 1, -1)
        return max(least, min(size, most))

    def shape(self, rank, elements):
        """Of at most so many elements, and now and then of none."""
        sizes = []
        for left in range(rank, 0, -1):
            sizes.append(self.size(int((elements // math.prod(sizes)) ** (2 / (left + 1)))))
        if rank and self.chance(0.03):
            sizes[0] = 0
        self.shuffle(sizes)
        return tuple(sizes)

    def draw(self, strategy):
        """A value of a Hypothesis strategy."""
        drawn = []

        @settings(database=None)
        @given(strategy)
        def keep(value):
            drawn.append(value)

        while not drawn:
            keep.hypothesis.fuzz_one_input(self.randbytes(2048))
        return drawn[0]

    def mutated(self, original, pieces):
        """A string or bytes with a few spans removed, repeated, or replaced by some of the pieces."""
        for _ in range(self.pick(1, 1, 2, 4)):
            start = self.randint(0, len(original))
            stop = start + self.pick(0, 1, 1, 2, 5)
            middle = self.pick(original[:0], 2 * original[start:stop], self.choice(pieces), self.choice(pieces))
            original = original[:start] + middle + original[stop:]
        return original
