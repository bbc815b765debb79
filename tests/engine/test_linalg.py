"""Every factor, with and without constraints, against dense algebra."""

import importlib.util
import pickle

import numpy as np
import pytest
from scipy import linalg, sparse

import nestlap as nl
from nestlap.linalg import (
    Constraints,
    Design,
    Factor,
    Pattern,
    Products,
    SparseCholesky,
    backends,
    supernodes,
)
from nestlap.linalg.banded import Banded
from nestlap.linalg.blocks import Blocks, _Linked
from nestlap.linalg.dense import DenseFactor, inverse_root
from nestlap.linalg.looped import Looped, Pruned
from nestlap.linalg.maps import LinearMap
from nestlap.runtime.kernels import kernel

LIBRARIES = ["superlu"] + ["cholmod"] * bool(importlib.util.find_spec("sksparse"))


@pytest.fixture(params=LIBRARIES)
def library(request, monkeypatch):
    monkeypatch.setenv("NESTLAP_SPARSE", request.param)


def laplacian(*sides):
    total = None
    for side in sides:
        steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
        total = steps.T @ steps if total is None else sparse.kronsum(total, steps.T @ steps)
    return total


@pytest.mark.parametrize("sides", [(400,), (25, 25), (9, 9, 9)])
def test_sparse_cholesky(library, sides):
    rng = np.random.default_rng(0)
    matrix = laplacian(*sides) + sparse.diags_array(rng.uniform(0.1, 1, np.prod(sides)))
    analysis = pickle.loads(pickle.dumps(SparseCholesky(matrix)))
    factor, dense = analysis.factor(analysis.values_of(matrix)), matrix.toarray()
    inverse = np.linalg.inv(dense)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(dense)[1], rel=1e-11)
    wanted = inverse[analysis.rows, analysis.columns]
    np.testing.assert_allclose(factor.selected_inverse(), wanted, atol=1e-12)
    np.testing.assert_allclose(factor.solve(dense[:, :3]), np.eye(len(dense), 3), atol=1e-12)
    root = factor.colour(np.eye(len(dense)))
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-12)


@pytest.mark.parametrize("sides", [(45, 45), (16, 120)])
@pytest.mark.parametrize("banded", [True, False])
def test_the_inverse_of_a_field_of_long_range_keeps_its_digits(library, sides, banded):
    operator = laplacian(*sides) + 1e-3 * sparse.eye_array(size := np.prod(sides))
    matrix = sparse.coo_array(operator @ operator)
    pattern = Pattern(size, 0, matrix.row, matrix.col, [(0, size)])
    rows, columns, dense = pattern.rows, pattern.columns, matrix.toarray()
    wide = Banded(np.arange(size), rows, columns, int((rows - columns).max()))
    solver = wide if banded else Looped(size, rows, columns)
    found = solver.factor(dense[rows, columns][None]).selected_inverse()[0]
    np.testing.assert_allclose(found, np.linalg.inv(dense)[rows, columns], rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_sparse_cholesky_of_forests_with_leaves_and_cliques(library, seed):
    """Several trees, from single elements to a clique of several panels, in no order."""
    rng = np.random.default_rng(seed)
    parts = [
        sparse.random_array((size, size), density=links / size, rng=rng)
        for size, links in ((1, 1), (150, 0.6), (20 + 50 * seed, 1 + seed), (1 + 30 * seed, seed))
    ]
    links = sparse.block_diag(parts, format="csr")
    order = rng.permutation(links.shape[0])
    links = (links + links.T)[order][:, order]
    matrix = links + sparse.diags_array(links.sum(axis=1) + 0.1)
    analysis, inverse = SparseCholesky(matrix), np.linalg.inv(matrix.toarray())
    factor = analysis.factor(analysis.values_of(matrix))
    assert factor.log_det == pytest.approx(-np.linalg.slogdet(inverse)[1], rel=1e-11)
    wanted = inverse[analysis.rows, analysis.columns]
    np.testing.assert_allclose(factor.selected_inverse(), wanted, atol=1e-12)
    for shape in (), (2,), (70,):
        right = rng.normal(size=(len(order), *shape))
        np.testing.assert_allclose(factor.solve(right), inverse @ right, atol=1e-11)
    for element in order[[0, 100, -1]]:  # in a leaf, or at the top of the tree
        values = analysis.values_of(matrix)
        values[analysis.diagonal[element]] = -1e-3
        assert np.isnan(analysis.factor(values).solve(right)).all()


def test_solves_in_nested_dissection_and_on_threads(library, monkeypatch):
    """Unit vectors, which skip most of the tree, give the same bits on any number of threads."""
    monkeypatch.setattr(backends, "_DISSECTED", 0)
    monkeypatch.setattr(supernodes, "_SHARED", 0)
    matrix = laplacian(9, 10, 8) + sparse.eye_array(720) / 10
    analysis, found = SparseCholesky(matrix), []
    for threads in "13":
        monkeypatch.setenv("NESTLAP_THREADS", threads)
        found.append(analysis.factor(analysis.values_of(matrix)).solve(np.eye(720, 50)))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(matrix @ found[0], np.eye(720, 50), atol=1e-13)


@pytest.mark.parametrize("parts", [[(9, 10, 8)], [(30, 4), (1,), (12, 12), (40,)], [(3,)]])
def test_two_branches_of_the_inverse_give_the_same_bits(library, monkeypatch, parts):
    monkeypatch.setattr(supernodes, "_SHARED", 0)
    blocks = [laplacian(*sides) if np.prod(sides) > 1 else np.zeros((1, 1)) for sides in parts]
    matrix = sparse.block_diag(blocks, "csr")
    matrix = sparse.csr_array(matrix + sparse.eye_array(matrix.shape[0]) / 10)
    analysis, found = SparseCholesky(matrix), []
    for threads in "12":
        monkeypatch.setenv("NESTLAP_THREADS", threads)
        found.append(analysis.factor(analysis.values_of(matrix)).selected_inverse())
    np.testing.assert_array_equal(*found)
    inverse = np.linalg.inv(matrix.toarray())
    np.testing.assert_allclose(found[0], inverse[analysis.rows, analysis.columns], atol=1e-12)


def test_stored_zeros_keep_their_place_in_the_inverse(library):
    pattern = laplacian(12, 12) + sparse.eye_array(144)
    matrix = sparse.kron(sparse.eye_array(12), laplacian(12)) + sparse.eye_array(144)
    analysis = SparseCholesky(pattern)
    wanted = np.linalg.inv(matrix.toarray())[analysis.rows, analysis.columns]
    found = analysis.factor(analysis.values_of(matrix)).selected_inverse()
    np.testing.assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize("sides", [(50,), (9, 9, 9)])
def test_an_indefinite_matrix_gives_nan(library, sides):
    matrix = laplacian(*sides) - 0.5 * sparse.eye_array(np.prod(sides))
    analysis = SparseCholesky(matrix)
    assert np.isnan(analysis.factor(analysis.values_of(matrix)).log_det)


def test_too_large_a_factor_is_refused(library, monkeypatch):
    monkeypatch.setattr(supernodes, "MOST_FACTOR_ENTRIES", 2000)
    analysis = SparseCholesky(laplacian(25, 25))
    with pytest.raises(nl.LimitError, match="Cholesky factor"):
        analysis.factor(np.ones(len(analysis.rows)))


def test_a_hopeless_crossing_is_refused(library):
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=400_000)} | {k: rng.integers(60_000, size=400_000) for k in "gh"}
    with pytest.raises(nl.LimitError, match="limit of"):
        nl.fit("y ~ 1 + (1 | g) + (1 | h)", data)


@pytest.mark.parametrize(
    ("size", "count"), [(1, 5), (2, 5), (4, 300), (7, 5), (80, 3), (230, 2), (731, 2)]
)
def test_dense_stacks(size, count):
    roots = np.random.default_rng(size).normal(size=(count, size, size + 3))
    stack = roots @ roots.mT
    stack[-1, 0, 0] = -1
    with np.errstate(invalid="ignore"):
        root, log_det = inverse_root(np.tril(stack))
    assert np.isnan(log_det[-1])
    np.testing.assert_allclose(log_det[:-1], np.linalg.slogdet(stack[:-1])[1], atol=1e-8)
    wanted = np.linalg.inv(stack[:-1])
    np.testing.assert_allclose(root[:-1].mT @ root[:-1], wanted, atol=1e-8)
    with np.errstate(invalid="ignore"):
        factor = DenseFactor(np.tril(stack))
    np.testing.assert_allclose(factor.log_det, log_det, atol=1e-8)
    np.testing.assert_allclose(np.tril(factor.inverse()[:-1]), np.tril(wanted), atol=1e-8)
    for vectors in roots.mT[:, :0], roots.mT[:, :1], roots.mT[:, :3]:
        solved = factor.divided(factor.divided(vectors), transposed=True)
        np.testing.assert_allclose(solved[:-1], vectors[:-1] @ wanted, atol=1e-7)


@pytest.mark.parametrize(("stacked", "stray"), [(1, False), (3, False), (1, True)])
def test_maps_along_diagonals(stacked, stray):
    rng, size = np.random.default_rng(stacked), 6000
    bands = [
        sparse.diags_array(
            rng.normal(size=(2, size - k - 1)), offsets=[-k - 1, k + 1], shape=(size,) * 2
        )
        for k in range(stacked)
    ]
    matrix = sparse.vstack(bands, format="lil")
    matrix[17 + np.arange(9 * stray), 3000] = 1
    matrix = sparse.csr_array(matrix)
    linear = LinearMap(matrix.indptr, matrix.indices, matrix.data, size)
    assert isinstance(linear._matrix, sparse.dia_array) != stray
    x, y = rng.normal(size=(7, size)), rng.normal(size=(1, stacked * size))
    np.testing.assert_allclose(linear.times(x), x @ matrix.T, atol=1e-12)
    np.testing.assert_allclose(linear.transposed(y), y @ matrix, atol=1e-12)


@pytest.mark.parametrize(("size", "count"), [(300, 2), (12_000, 1), (12_000, 19)])
def test_outer_products_on_a_pattern(size, count):
    rng = np.random.default_rng(count)
    pattern = Pattern(size, 1, *rng.integers(size, size=(2, 3 * size)), [(0, size)])
    vectors = rng.normal(size=(2, count, size + 1))
    rows = np.append(pattern.rows, np.full(size + 1, size))
    columns = np.append(pattern.columns, np.arange(size + 1))
    wanted = (vectors[..., rows] * vectors[..., columns]).sum(axis=1)
    np.testing.assert_allclose(pattern.outer(vectors), wanted, atol=1e-12)


def random_design(rng, rows, terms, border):
    """Each term is (levels, effects a level)."""
    columns, spans, start = [np.zeros((rows, 0), int)], [], 0
    for levels, width in terms:
        columns.append(start + width * rng.integers(levels, size=(rows, 1)) + np.arange(width))
        spans.append((start, start := start + levels * width))
    columns = np.hstack(columns)
    indptr = np.arange(rows + 1) * columns.shape[1]
    values, dense = rng.normal(size=columns.size), rng.normal(size=(border, rows))
    return Design(indptr, columns.ravel(), values, dense, start), spans


def on_pattern(pattern, matrix):
    inner = pattern.inner
    parts = matrix[pattern.rows, pattern.columns], matrix[inner:, :inner], matrix[inner:, inner:]
    return np.concatenate([part.ravel() for part in parts])


def check_factor(factor, pattern, item, precision, basis):
    reduced = basis.T @ precision @ basis
    covariance = basis @ np.linalg.solve(reduced, basis.T)
    assert factor.log_det[item] == pytest.approx(np.linalg.slogdet(reduced)[1], rel=1e-9)
    np.testing.assert_allclose(factor.covariance[item], on_pattern(pattern, covariance), atol=1e-9)
    right = np.tile(np.sin(np.arange(pattern.size)), (len(factor.log_det), 1))
    np.testing.assert_allclose(factor.solve(right)[item], covariance @ right[item], atol=1e-8)
    draws = factor.draw(np.random.default_rng(1), 300)[item]
    np.testing.assert_allclose(draws @ basis @ basis.T, draws, atol=1e-8)
    squares = np.vecdot(draws @ precision, draws).mean() / len(reduced)
    assert abs(squares - 1) < 4 * np.sqrt(2 / (300 * len(reduced)))
    return covariance


@pytest.mark.parametrize(
    ("rows", "terms", "border", "route"),
    [
        (30, [], 3, Blocks),
        (60, [(8, 1)], 0, Blocks),
        (90, [(4, 1), (9, 3)], 2, Blocks),
        (4000, [(600, 1), (150, 1)], 2, _Linked),
        (3000, [(140, 1), (300, 2)], 1, _Linked),
        (900, [(300, 1), (250, 1)], 2, Looped),
        (400, [(300, 1), (250, 1)], 2, Pruned),
    ],
)
def test_mixed_model_factors(library, rows, terms, border, route):
    rng = np.random.default_rng(rows)
    design, spans = random_design(rng, rows, terms, border)
    pattern = Pattern(design.inner, border, *design.needed_entries(), spans)
    assert route in (type(pattern.solver), type(getattr(pattern.solver, "coupling", None)))
    products, weights, a = Products(design, pattern), rng.uniform(size=(2, rows)), design.toarray()
    values = products.gram(weights) + on_pattern(pattern, np.eye(pattern.size))
    factor = Factor(pattern, Constraints(np.zeros((0, design.inner)), np.zeros(0, int)), values)
    precision = np.eye(pattern.size) + (a.T * weights[1]) @ a
    with_rows = a @ check_factor(factor, pattern, 1, precision, np.eye(pattern.size))
    np.testing.assert_allclose(products.variances(factor.covariance)[1], np.vecdot(with_rows, a))
    found = products.with_own_columns(factor.covariance)[1]
    np.testing.assert_allclose(found, with_rows[design.rows, design.columns], atol=1e-10)


@pytest.mark.parametrize(
    ("length", "across", "shuffled"),
    [(60, 1, False), (200, 2, True), (25, 11, True), (9, 30, False), (30, 26, False)],
)
def test_band_factors(length, across, shuffled):
    """A grid of neighbours, in its own order or none, and a batch with a bad matrix in it."""
    rng, size = np.random.default_rng(length), length * across
    node = (rng.permutation(size) if shuffled else np.arange(size)).reshape(length, across)
    a, b = np.hstack([[side[:-1].ravel(), side[1:].ravel()] for side in (node, node.T)])
    pattern = Pattern(size, 2, np.maximum(a, b), np.minimum(a, b), [(0, size)])
    assert isinstance(pattern.solver, Banded)
    precision = np.zeros((size + 2, size + 2))
    precision[a, b], precision[size:, :size] = rng.normal(size=len(a)), rng.normal(size=(2, size))
    precision += precision.T
    precision += np.diag(np.abs(precision).sum(axis=1) + 0.1)
    values = on_pattern(pattern, precision) * np.array([[-1], [1], [np.nan], [1]])
    with np.errstate(invalid="ignore"):
        factor = Factor(pattern, Constraints(np.zeros((0, size)), np.zeros(0, int)), values)
        for item in 1, 3:
            check_factor(factor, pattern, item, precision, np.eye(size + 2))
    assert np.isnan(factor.log_det[::2]).all()
    np.testing.assert_allclose(factor.border_variances[1], np.linalg.inv(precision).diagonal()[-2:])


@pytest.mark.parametrize(("border", "common"), [(0, 0), (3, 0), (6, 3), (25, 5)])
def test_rows_with_many_pairs_among_few_columns(border, common):
    """Rows of every length from none, in no order, and two columns that no row joins."""
    rng, rows, inner = np.random.default_rng(border), 4001, 30
    present = rng.random((rows, inner)) < rng.random((rows, 1))
    present[:, 0] &= ~present[:, 1]
    present[:, 10 : 10 + common] = rng.random((rows, common)) < 0.95
    order = np.arange(inner) if common else rng.permutation(inner)
    indptr, columns = np.append(0, present.sum(1).cumsum()), order[np.nonzero(present)[1]]
    values, dense = rng.normal(size=len(columns)), rng.normal(size=(border, rows))
    design = Design(indptr, columns, values, dense, inner)
    assert design.crowded
    pattern = Pattern(inner, border, *design.needed_entries(), [(0, inner)])
    assert pattern.entries == inner * (inner + 1) // 2 - 1
    first, weights = Products(design, pattern), rng.normal(size=(2, rows))
    for products in first, first.with_values(values[::-1].copy()):
        a, found = products.design.toarray(), products.gram(weights)
        gram = (a.T * weights[1]) @ a
        np.testing.assert_allclose(products.design.times(gram[:2]), gram[:2] @ a.T, atol=1e-9)
        np.testing.assert_allclose(products.design.transposed(weights), weights @ a, atol=1e-9)
        np.testing.assert_allclose(found[1], on_pattern(pattern, gram), atol=1e-9)
        covariance = np.stack([found[0], on_pattern(pattern, gram @ gram)])
        with_rows = a @ gram @ gram
        np.testing.assert_allclose(products.variances(covariance)[1], np.vecdot(with_rows, a))
        wanted = with_rows[design.rows, design.columns]
        np.testing.assert_allclose(products.with_own_columns(covariance)[1], wanted, atol=1e-7)


def repeating_design(rng, rows, border, lengths):
    """Rows of Z from 40 kinds, some of which differ only in one value or in their length."""
    present = np.arange(14) < rng.choice(lengths, (40, 1))
    kinds = rng.choice([1, 2.5][: max(lengths)], (40, 14)) * rng.permuted(present, axis=1)
    kinds[:5] = kinds[5:10] * np.where(np.arange(14) == 13, max(lengths), 1)
    z = sparse.csr_array(kinds)[rng.integers(40, size=rows)]
    return Design(z.indptr, z.indices, z.data, rng.normal(size=(border, rows)), 14), [(0, 14)]


@pytest.mark.parametrize(
    ("border", "lengths"), [(5, None), (6, None), (4, [1]), (7, [0, 2, 3]), (1, [1, 4])]
)
def test_compiled_passes_over_a_tall_design(border, lengths):
    rng, count = np.random.default_rng(3), 70_001 if border > 1 else 250_001
    if lengths:
        design, spans = repeating_design(rng, count, border, lengths)
    else:
        design, spans = random_design(rng, count, [(5, 2), (4, 1)], border)
    pattern = Pattern(design.inner, border, *design.needed_entries(), spans)
    products, a, weights = Products(design, pattern), design.toarray(), rng.uniform(size=count)
    assert bool(design.cells) == bool(lengths) and (design.cells or products._compiled)
    x, y = rng.normal(size=(2, 2, a.shape[1])), rng.normal(size=(2, 1, count))
    np.testing.assert_allclose(design.times(x), x @ a.T, atol=1e-10)
    np.testing.assert_allclose(design.transposed(y), y @ a, atol=1e-8)
    gram = (a.T * weights) @ a
    np.testing.assert_allclose(
        products.gram(weights[None])[0], on_pattern(pattern, gram), atol=1e-7
    )
    covariance = on_pattern(pattern, gram)[None]
    np.testing.assert_allclose(products.variances(covariance)[0], np.vecdot(a @ gram, a))
    wanted = (a @ gram)[design.rows, design.columns]
    np.testing.assert_allclose(products.with_own_columns(covariance)[0], wanted, atol=1e-6)
    for own in covariance, covariance * (np.arange(pattern.length) < pattern.entries):
        cubes = products.with_own_columns(own)[0] ** 3 * weights[design.rows]
        found = products.cubes_by_column(own, weights[None])[0]
        np.testing.assert_allclose(found, np.bincount(design.columns, cubes), rtol=1e-8)
    wanted = (a @ gram)[:, -border:].T
    np.testing.assert_allclose(products.with_border(covariance)[0], wanted, atol=1e-6)
    for rows, block in design.blocks(50_000):  # a compiled view, and a short remainder
        found = Products(block, pattern).with_border(covariance)[0]
        np.testing.assert_allclose(found, wanted[:, rows], atol=1e-6)


@pytest.mark.parametrize("size", [20, 200])
def test_constraints_rescue_a_singular_precision(library, size):
    """Two random walks and a flat intercept: only the constraints identify them."""
    rng = np.random.default_rng(size)
    design, spans = random_design(rng, 2 * size, [(size, 1), (5, 1)], 1)
    design = Design(
        design.indptr, design.columns, np.ones(4 * size), np.ones((1, 2 * size)), size + 5
    )
    prior = linalg.block_diag(3 * laplacian(size).toarray(), laplacian(5).toarray(), 0.0)
    precision = prior + design.toarray().T @ design.toarray()
    assert np.linalg.matrix_rank(precision) == size + 4
    pattern = Pattern(size + 5, 1, *np.nonzero(precision[:-1, :-1]), spans)
    rows = linalg.block_diag(np.ones((1, size)), np.full((1, 5), 2.0))
    values = on_pattern(pattern, precision)[None]
    factor = Factor(pattern, Constraints(rows, np.array([3, size])), values)
    check_factor(factor, pattern, 0, precision, linalg.null_space(np.pad(rows, ((0, 0), (0, 1)))))


def test_a_kernel_compiles_where_no_cache_can_be_written():
    scope = {}
    exec("def double(x): return 2 * x", scope)  # with no source file, Numba finds no cache folder
    assert kernel(scope["double"])(21) == 42
