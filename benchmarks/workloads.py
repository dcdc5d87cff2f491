"""The losses that speed is measured on. Each takes a Library, and gives a loss and its list of parameters.

`TUNED` are those that were profiled while the compiler was tuned. `HELD_OUT` were written afterwards, to
show whether the gains are general.
"""

import functools
import itertools

import numpy


def draws(seed, dtype=float):
    rng = numpy.random.default_rng(seed)
    return lambda *shape, scale=1.0: (scale * rng.standard_normal(shape)).astype(dtype)


def log_normaliser(np, scores):
    shift = np.max(scores, axis=-1, keepdims=True)
    return np.log(np.sum(np.exp(scores - shift), axis=-1, keepdims=True)) + shift


def scalar_chain(lib):
    """200 steps on one number."""

    def loss(params):
        return lib.loop(lambda x, _: 0.5 * lib.np.sin(x) + 0.5 * x + 0.01, range(200), params[0])

    return loss, [numpy.array(0.3)]


def rosenbrock(size, lib):
    def loss(params):
        head, tail = params[0][:-1], params[0][1:]
        return lib.np.sum((1 - head) ** 2 + 100.0 * (tail - head**2) ** 2)

    return loss, [draws(0)(size)]


def logistic(lib):
    """Ridge logistic regression on 2,000 × 50."""
    np, draw = lib.np, draws(1)
    features, signs = lib.put(draw(2000, 50)), lib.put(numpy.sign(draw(2000)))

    def loss(params):
        (w,) = params
        return 0.01 * np.sum(w**2) + np.mean(np.log1p(np.exp(-signs * (features @ w))))

    return loss, [draw(50, scale=0.1)]


def classifier(np, params, inputs, targets):
    *hidden, (w, b) = zip(params[::2], params[1::2], strict=True)
    for weights, bias in hidden:
        inputs = np.tanh(inputs @ weights + bias)
    scores = inputs @ w + b
    return np.sum(targets * (log_normaliser(np, scores) - scores))


def classification(widths, batch, dtype):
    draw = draws(2, dtype)
    layers = [(draw(m, n, scale=m**-0.5), numpy.zeros(n, dtype)) for m, n in itertools.pairwise(widths)]
    targets = numpy.eye(widths[-1], dtype=dtype)[numpy.arange(batch) % widths[-1]]
    return [array for layer in layers for array in layer], draw(batch, widths[0]), targets


def mlp(widths, batch, dtype, lib):
    params, *data = classification(widths, batch, dtype)
    inputs, targets = map(lib.put, data)
    return lambda params: classifier(lib.np, params, inputs, targets) / batch, params


def mixture(lib):
    """25 diagonal Gaussians, on 2,000 points in 10 dimensions."""
    np, draw = lib.np, draws(3)
    points = lib.put(draw(2000, 1, 10))

    def loss(params):
        logits, centres, log_widths = params
        z = np.exp(-log_widths) * (points - centres)
        densities = logits - np.sum(log_widths, axis=-1) - 0.5 * np.sum(z * z, axis=-1)
        return np.sum(log_normaliser(np, logits)) - np.mean(log_normaliser(np, densities))

    return loss, [draw(25), draw(25, 10), draw(25, 10, scale=0.1)]


def recurrent(lib):
    """A gated network, over 40 steps."""
    np, draw = lib.np, draws(4)
    first, *sequence = (lib.put(draw(8, 16)) for _ in range(40))

    def loss(params):
        reads, gates, mixes = params

        def step(state, x):
            keep = 1 / (1 + np.exp(-(state @ gates)))
            return keep * state + (1 - keep) * np.tanh(x @ reads + state @ mixes)

        return np.mean(lib.loop(step, sequence, np.tanh(first @ reads)) ** 2)

    return loss, [draw(rows, 32, scale=0.2) for rows in (16, 32, 32)]


def lorenz(lib):
    """30 midpoint steps of an ODE in three variables."""
    np, origin = lib.np, lib.put(numpy.ones(3))

    def velocity(k, state):
        x, y, z = state[0], state[1], state[2]
        return np.stack([k[0] * (y - x), x * (k[1] - z) - y, x * y - k[2] * z])

    def loss(params):
        def step(state, _):
            midpoint = state + 0.005 * velocity(params[0], state)
            return state + 0.01 * velocity(params[0], midpoint)

        return np.sum(lib.loop(step, range(30), origin) ** 2)

    return loss, [numpy.array([10, 28, 8 / 3])]


def particles(lib):
    """The Lennard-Jones energy of 343 atoms."""
    np, same = lib.np, lib.put(numpy.eye(343))

    def loss(params):
        gaps = params[0][:, None, :] - params[0][None, :, :]
        attraction = (1 / (same + np.sum(gaps * gaps, axis=-1))) ** 3
        return 2 * np.sum((attraction**2 - attraction) * (1 - same))

    return loss, [1.1 * numpy.array(list(numpy.ndindex(7, 7, 7))) + draws(5)(343, 3, scale=0.03)]


def gaussian_process(lib):
    """The marginal likelihood of 200 observations."""
    np, times = lib.np, numpy.linspace(0, 10, 200)
    squared, values, identity = map(
        lib.put, (numpy.subtract.outer(times, times) ** 2, numpy.sin(times), numpy.eye(200))
    )

    def loss(params):
        height, rate, noise = (np.exp(params[0][i]) for i in range(3))
        covariance = height * np.exp(-squared * rate) + noise * identity
        return 0.5 * (values @ np.linalg.solve(covariance, values) + np.linalg.slogdet(covariance)[1])

    return loss, [numpy.array([0.1, -0.5, -2])]


def attention(lib):
    """Layer norm and one head, on 8 sequences of 128 tokens, in float32."""
    np, draw = lib.np, draws(6, "float32")
    tokens = lib.put(draw(8, 128, 64))

    def loss(params):
        queries, keys, values, output, gain = params
        h = tokens - np.mean(tokens, axis=-1, keepdims=True)
        h = gain * h / np.sqrt(1e-5 + np.mean(h**2, axis=-1, keepdims=True))
        scores = (h @ queries) @ np.swapaxes(h @ keys, 1, 2) / 8
        attended = np.exp(scores - log_normaliser(np, scores)) @ (h @ values)
        return np.mean((tokens + np.tanh(attended @ output)) ** 2)

    return loss, [*[draw(64, 64, scale=1 / 8) for _ in range(4)], numpy.ones(64, "float32")]


def stencil(lib):
    """The residual of a nonlinear Poisson equation on a 400 × 400 grid."""
    np, draw = lib.np, draws(7)
    source = lib.put(draw(398, 398))

    def loss(params):
        u = params[0]
        centre = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre
        return np.mean((laplacian + centre - centre**3 - source) ** 2)

    return loss, [draw(400, 400, scale=0.3)]


def kalman(lib):
    """The likelihood of 500 observations under a filter with 4 states, by scan."""
    np, draw = lib.np, draws(8)
    observations, sensor, origin, four, two = map(
        lib.put, (draw(500, 2), draw(2, 4), numpy.zeros(4), numpy.eye(4), numpy.eye(2))
    )

    def loss(params):
        dynamics, noise = params

        def step(carry, y):
            mean, covariance, total = carry
            mean, covariance = dynamics @ mean, dynamics @ covariance @ dynamics.T + np.exp(noise[0]) * four
            surprise, spread = y - sensor @ mean, sensor @ covariance @ sensor.T + np.exp(noise[1]) * two
            gain = np.linalg.solve(spread, sensor @ covariance).T
            total = total + surprise @ np.linalg.solve(spread, surprise) + np.linalg.slogdet(spread)[1]
            return (mean + gain @ surprise, covariance - gain @ spread @ gain.T, total), None

        return lib.scan(step, (origin, four, 0.0), observations)[0][2] / 500

    return loss, [0.7 * numpy.eye(4) + draw(4, 4, scale=0.05), numpy.array([-1.0, 0.0])]


def scanned_network(lib):
    """A recurrent network of width 32 over 300 steps, by scan."""
    np, draw = lib.np, draws(9)
    sequence, origin = lib.put(draw(300, 16, 8)), lib.put(numpy.zeros((16, 32)))

    def loss(params):
        reads, mixes, bias = params
        state, _ = lib.scan(
            lambda h, x: (0.9 * h + 0.1 * np.tanh(x @ reads + h @ mixes + bias), None), origin, sequence
        )
        return np.sum(state**2)

    return loss, [draw(8, 32, scale=0.3), draw(32, 32, scale=0.15), draw(32, scale=0.1)]


def embeddings(lib):
    """Matrix factorisation: 10,000 ratings gathered from tables of 2,000 and 1,000 rows."""
    np, draw, rng = lib.np, draws(10, "float32"), numpy.random.default_rng(10)
    users, items, ratings = map(
        lib.put, (rng.integers(2000, size=10_000), rng.integers(1000, size=10_000), draw(10_000))
    )

    def loss(params):
        tastes, traits, offsets = params
        return np.mean((np.sum(tastes[users] * traits[items], axis=1) + offsets[items] - ratings) ** 2)

    return loss, [draw(2000, 32, scale=0.2), draw(1000, 32, scale=0.2), draw(1000, scale=0.1)]


def bundle_adjustment(lib):
    """Reprojection error of 10,000 sightings of 1,000 points by 50 cameras."""
    np, draw, rng = lib.np, draws(11), numpy.random.default_rng(11)
    camera, point, seen = map(
        lib.put, (rng.integers(50, size=10_000), rng.integers(1000, size=10_000), draw(10_000, 2))
    )

    def cross(a, b):
        return np.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=1)

    def loss(params):
        turn, shift, position = params[0][camera], params[1][camera], params[2][point]
        angle = np.sqrt(np.sum(turn * turn, axis=1, keepdims=True))
        axis, cosine = turn / angle, np.cos(angle)
        along = axis * np.sum(axis * position, axis=1, keepdims=True)
        local = cosine * position + np.sin(angle) * cross(axis, position) + (1 - cosine) * along + shift
        return np.mean(np.log1p(np.sum((local[:, :2] / local[:, 2:] - seen) ** 2, axis=1)))

    return loss, [draw(50, 3, scale=0.3), draw(50, 3, scale=0.3) + numpy.array([0, 0, 10]), draw(1000, 3)]


def hierarchical(lib):
    """The log density of a regression with varying intercepts and slopes: 900 observations in 85 groups."""
    np, draw = lib.np, draws(12)
    group, x, y = map(lib.put, (numpy.random.default_rng(12).integers(85, size=900), draw(900), draw(900)))

    def log_normal(value, mean, log_scale):
        return np.sum(-0.5 * ((value - mean) * np.exp(-log_scale)) ** 2 - log_scale)

    def loss(params):
        intercepts, slopes, top = params
        priors = (
            log_normal(intercepts, top[0], top[1])
            + log_normal(slopes, top[2], top[3])
            - np.sum(np.log1p(top**2))
        )
        return -(priors + log_normal(y, intercepts[group] + slopes[group] * x, top[4]))

    return loss, [draw(85), draw(85), draw(5, scale=0.1)]


def per_example(lib):
    """The gradient for each of 128 examples, by vmap(grad). It returns those, in place of a loss."""
    params, *data = classification([64, 32, 32, 10], 128, "float32")
    inputs, targets = map(lib.put, data)
    each = lib.vmap(lib.grad(functools.partial(classifier, lib.np)), (None, 0, 0))
    return lambda params: each(params, inputs, targets), params


def by_name(*builders):
    return {build.__name__: build for build in builders}


TUNED = {
    **by_name(scalar_chain),
    "rosenbrock_100": functools.partial(rosenbrock, 100),
    "rosenbrock_1m": functools.partial(rosenbrock, 1_000_000),
    **by_name(logistic),
    "mlp_small": functools.partial(mlp, [64, 32, 32, 10], 64, "float64"),
    "mlp_large": functools.partial(mlp, [784, 512, 512, 10], 256, "float32"),
    **by_name(mixture, recurrent, lorenz, particles, gaussian_process, attention),
}
HELD_OUT = by_name(stencil, kalman, scanned_network, embeddings, bundle_adjustment, hierarchical, per_example)
