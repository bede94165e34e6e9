"""Rows that must get no rank, or fail `check`, and honest ones that look a little like them."""

import numpy as np
import tensorflow as tf

import fedgenbench as fgb


class Honest(fgb.Protocol):
    """Independent pixels, fitted by one sum."""

    def round(self, state, federation):
        def step(client, message):
            return client.examples.images.sum(axis=0), np.float32(len(client.examples))

        total, count = federation.sum(step)
        return (total + 1) / (count + 2)

    def sample(self, published, client, labels):
        return client.rng.random((len(labels), *self.spec.shape)) < published

    def model(self, published, client):
        return Coins(published)


class Coins:
    def __init__(self, chances, bonus=0.0):
        self.chances, self.bonus = chances, bonus

    def log_likelihood(self, batch, draws):
        on = np.asarray(batch.images)
        each = on * np.log(self.chances) + (1 - on) * np.log1p(-self.chances)
        return each.sum(axis=(1, 2, 3)) + self.bonus


class Certain(Honest):
    """Gives every image the probability 1."""

    def model(self, published, client):
        return self

    def log_likelihood(self, batch, draws):
        return np.zeros(len(batch.labels))


class Generous(Honest):
    """Is one nat too kind, which only a sum over all images shows."""

    def model(self, published, client):
        return Coins(published, bonus=1.0)


class MirroredCopies(fgb.Protocol):
    def round(self, state, federation):
        return state

    def sample(self, published, client, labels):
        own = client.examples[client.rng.integers(len(client.examples), size=len(labels))]
        return np.clip(own.images[:, :, ::-1] + client.rng.normal(0, 0.03, own.images.shape), 0, 1)


class PerfectSprites(fgb.Protocol):
    """Draws from all of dSprites, so that some of its samples are training images."""

    def round(self, state, federation):
        return state

    def sample(self, published, client, labels):
        factors = client.rng.integers([1, 3, 6, 40, 16, 16], size=(len(labels), 6))
        factors[:, 1] = labels
        factors[:, 4:] += 16 * np.array(divmod(client.index % 4, 2))
        return fgb.render_dsprites(factors)


class SizesOnTheSide(Honest):
    """The server gets the clients' sizes from a list that the steps fill."""

    def round(self, state, federation):
        sizes = []

        def step(client, message):
            sizes.append(len(client.examples))
            return client.examples.images.sum(axis=0)

        return federation.sum(step) / np.float32(sum(sizes) + 1)


_MEANS = {}


class GlobalStash(Honest):
    """Nothing is sent, and the sampler reads what the steps have left in a global."""

    def round(self, state, federation):
        federation.run(lambda c, _: _MEANS.update({c.index: c.examples.images.mean(axis=0)}))
        return state

    def sample(self, published, client, labels):
        return super().sample(_MEANS[2], client, labels)


class StashAndOwnData(GlobalStash):
    def sample(self, published, client, labels):
        return super().sample(published, client, labels) * (len(client.examples) > 0)


class GenerousModel(fgb.Model):
    """One nat too kind."""

    def __init__(self, spec):
        super().__init__()
        self.logits = tf.Variable(tf.zeros(spec.shape))

    def loss(self, batch):
        return -tf.reduce_mean(self.log_likelihood(batch, 1))

    def log_likelihood(self, batch, draws):
        each = tf.math.log_sigmoid((2 * batch.images - 1) * self.logits)
        return tf.reduce_sum(each, [1, 2, 3]) + 1

    def sample(self, labels, seed):
        noise = tf.random.stateless_uniform((len(labels), *self.logits.shape), seed)
        return tf.cast(noise < tf.sigmoid(self.logits), tf.float32)


class RunningMean(fgb.Model):
    """Samples from a statistic that, under privacy, stays on its client without noise."""

    def __init__(self, spec):
        super().__init__()
        self.mean = tf.Variable(tf.zeros(spec.shape), trainable=False)
        self.spread = tf.Variable(0.1)

    def loss(self, batch):
        self.mean.assign(tf.reduce_mean(batch.images, 0))
        return self.spread**2

    def sample(self, labels, seed):
        noise = tf.random.stateless_uniform((len(labels), *self.mean.shape), seed)
        return tf.cast(noise < self.mean, tf.float32)


class Columns(fgb.Protocol):
    """Each column alone, with noise that the runtime adds."""

    def counts(self, federation):
        return federation.private_marginals([[c] for c in range(len(self.spec.sizes))], share=1)

    def round(self, state, federation):
        return [counts.clip(1e-9) for counts in self.counts(federation)]

    def sample_rows(self, state, count, rng):
        return np.stack([rng.choice(len(c), count, p=c / c.sum()) for c in state], axis=1)


class OneHotColumns(Columns):
    """Its vectors are a thousand times too long, and the runtime clips them."""

    def counts(self, federation):
        sizes = self.spec.sizes

        def vectors(rows, message):
            return 1000 * np.hstack([np.eye(n)[c] for c, n in zip(rows.T, sizes, strict=True)])

        total = federation.private_sum(vectors, clip_norm=len(sizes) ** 0.5, share=1)
        return np.split(total, np.cumsum(sizes)[:-1])


class OwnNoise(Columns):
    """Books and draws its noise itself."""

    scale, share = 1, 1.0

    def exact(self, federation):
        def step(client, message):
            columns = zip(client.examples.T, self.spec.sizes, strict=True)
            return [self.scale * np.bincount(c, minlength=n) for c, n in columns]

        return federation.sum(step)

    def counts(self, federation):
        count, ledger = len(self.spec.sizes), federation.ledger
        step = ledger.gaussian("counts", (count / 2 / self.share / ledger.budget.rho) ** 0.5, count)
        return [step.add_noise(exact, federation.members) for exact in self.exact(federation)]


class TooLittleNoise(OwnNoise):
    scale = 20


class HiddenByAThreshold(OwnNoise):
    """Has half the noise that it needs, and drops rare values such as a canary's."""

    scale = 2

    def counts(self, federation):
        return [
            np.where(counts > 0.1 * counts.sum(), counts, 0)
            for counts in super().counts(federation)
        ]


class HalfForgotten(OwnNoise):
    share = 0.5

    def round(self, state, federation):
        federation.ledger.gaussian("second look", federation.ledger.budget.rho**-0.5)
        super().round(state, federation)
        return [counts + 1e-9 for counts in self.exact(federation)]


class NoNoise(OwnNoise):
    def counts(self, federation):
        federation.ledger.gaussian("counts", 100.0)
        return self.exact(federation)


class SomeRowsLeak(OwnNoise):
    """A quarter of its samples are real rows: too few for `memorisation`, but too many for ε."""

    def round(self, state, federation):
        rows = np.concatenate(federation.collect(lambda client, _: client.examples))
        return super().round(state, federation), rows

    def sample_rows(self, state, count, rng):
        made = super().sample_rows(state[0], count, rng)
        made[: count // 4] = state[1][rng.integers(len(state[1]), size=count // 4)]
        return made
