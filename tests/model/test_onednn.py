"""Matrix products through oneDNN are compared with PyTorch's default. The tests enable oneDNN on any processor."""

import naive
import pytest
import torch
from helpers import CLASS_NAMES, make_batch, randn, read_predictions
from torch.nn.functional import linear, normalize
from torch.testing import assert_close

from tta_bench import ClassTexts, Views
from tta_bench.model import onednn
from tta_bench.model.backbones.openai_models import wrap_openai_clip
from tta_bench.model.backends.torch_backend import TorchBackend
from tta_bench.model.devices import select_device_config
from tta_bench.model.onednn import OneDNNDispatchMode, addmm
from tta_bench.testing import tiny_clip

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="PyTorch has no oneDNN")


@pytest.fixture
def set_onednn(monkeypatch):
    def set_onednn(enabled):
        for module in ("onednn", "devices"):
            monkeypatch.setattr(f"tta_bench.model.{module}.is_onednn_faster", lambda: enabled)

    return set_onednn


@pytest.fixture
def onednn_shapes(set_onednn, monkeypatch):
    """Enable oneDNN for products of any size, and return the shapes of the left operands that it receives."""
    shapes, multiply = [], onednn._onednn_mm
    set_onednn(True)
    monkeypatch.setattr(onednn, "MIN_DIMENSION", 1)
    monkeypatch.setattr(onednn, "MIN_MULTIPLICATION_COUNT", 1)
    monkeypatch.setattr(
        onednn, "_onednn_mm", lambda left, *arguments: shapes.append(left.shape) or multiply(left, *arguments)
    )
    return shapes


def create_strided_matrix(rng, row_count, column_count):
    matrix = torch.from_numpy(rng.normal(size=(2 * row_count, 2 * column_count))).float()
    submatrix = matrix[:row_count, :column_count]
    layouts = [
        submatrix.contiguous(),
        submatrix.T.contiguous().T,
        submatrix,
        matrix[::2, ::2],
        submatrix[:1].expand(row_count, -1),
    ]
    return layouts[rng.integers(len(layouts))]


def test_addmm_matches_pytorch_for_all_layouts_and_scales(onednn_shapes, rng):
    for _ in range(150):
        row_count, inner_size, column_count = rng.integers(1, 40, 3).tolist()
        left, right, matrix = (
            create_strided_matrix(rng, row_count, inner_size),
            create_strided_matrix(rng, inner_size, column_count),
            create_strided_matrix(rng, row_count, column_count),
        )
        addend = [matrix, matrix[0], matrix[:, :1], matrix[0, 0]][rng.integers(4)]
        scales = {"beta": [1, 1, 0, 1.7][rng.integers(4)], "alpha": [1, 1, 0, -0.5][rng.integers(4)]}

        def compute_variants(addmm, left=left, right=right, matrix=matrix, addend=addend, scales=scales):
            out_addend, in_place_addend, output = matrix.clone(), matrix.clone(), torch.empty(matrix.shape)
            assert addmm(out_addend, left, right, **scales, out=out_addend) is out_addend
            assert addmm(addend, left, right, **scales, out=output) is output
            assert in_place_addend.addmm_(left, right, **scales) is in_place_addend
            return left @ right, addmm(addend, left, right, **scales), out_addend, in_place_addend, output

        expected = compute_variants(torch.addmm)
        assert_close(compute_variants(addmm), expected, atol=1e-4, rtol=0)
        with OneDNNDispatchMode():
            assert_close(compute_variants(torch.addmm), expected, atol=1e-4, rtol=0)
    assert len(onednn_shapes) > 300


def test_first_and_second_derivatives_use_onednn(onednn_shapes):
    operands = [randn(*shape).requires_grad_() for shape in [(5, 7), (3, 7), (3,)]]

    def compute_derivatives():
        first_derivatives = torch.autograd.grad(linear(*operands).sin().sum(), operands, create_graph=True)
        return first_derivatives, torch.autograd.grad(first_derivatives[0].square().sum(), operands)

    expected = compute_derivatives()
    with OneDNNDispatchMode():
        assert_close(compute_derivatives(), expected, atol=1e-4, rtol=1e-4)
    assert {(5, 7), (5, 3), (3, 5)} <= set(onednn_shapes)


@pytest.mark.parametrize("operand_index", range(3))
def test_gradient_of_single_operand_matches_pytorch(onednn_shapes, operand_index):
    operands = [randn(3), randn(5, 7), randn(7, 3)]
    operand = operands[operand_index].requires_grad_()
    assert_close(*(torch.autograd.grad(function(*operands).sin().sum(), operand) for function in (addmm, torch.addmm)))


def test_torch_compile_works_in_dispatch_mode(onednn_shapes):
    graphs = []
    compiled_linear = torch.compile(linear, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    operands = randn(5, 7), randn(3, 7)
    with OneDNNDispatchMode():
        product = compiled_linear(*operands)
    assert_close(product, linear(*operands))
    assert len(graphs) == 1


def test_unsupported_products_fall_back_to_pytorch(onednn_shapes):
    left, right = randn(4, 5), randn(5, 3)
    with OneDNNDispatchMode():
        assert (left.double() @ right.double()).dtype == torch.float64
        assert not torch.mm(left.to_sparse(), right).is_sparse
        assert torch.addmm(torch.full((3,), torch.nan), left, right, beta=0).isfinite().all()
        assert (left[:0] @ right).shape == (0, 3)
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            right @ left
        with pytest.raises(RuntimeError, match="dtype"):
            torch.addmm(randn(3).double(), left, right)
    assert not onednn_shapes


def test_encoders_match_clip(onednn_shapes, backend, reference_model):
    images = make_batch(range(5), Views()).images
    tokens = naive.clip.tokenize([f"a photo of a {name}." for name in CLASS_NAMES])
    assert_close(backend.embed_images(images)[0], normalize(reference_model.encode_image(images.pixels)))
    texts = ClassTexts.from_templates(["a photo of a {}."], CLASS_NAMES)
    assert_close(backend.embed_texts(texts)[0], normalize(reference_model.encode_text(tokens)))
    assert onednn_shapes


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_embeddings_are_bitwise_identical_in_dispatch_mode(onednn_shapes, kind):
    def compute_embeddings():
        onednn_shapes.clear()
        backend = TorchBackend(wrap_openai_clip(tiny_clip(kind)), "tiny", "digest", select_device_config("cpu"))
        texts = ClassTexts.from_templates(["a photo of a {}."], CLASS_NAMES)
        return (
            backend.embed_images(make_batch(range(5), Views()).images),
            backend.embed_texts(texts),
            len(onednn_shapes),
        )

    expected = compute_embeddings()
    with OneDNNDispatchMode():
        assert_close(compute_embeddings(), expected, atol=0, rtol=0)


@pytest.mark.parametrize("method", ["tent:batch_size=4,lr=0.05", "tpt:views=4"])
def test_run_with_gradients_uses_onednn_and_matches_default(method, onednn_shapes, set_onednn, run, tmp_path):
    def compute_confidences(name):
        (result,) = run(method, out=tmp_path / name, cache=False)
        return [float(row["confidence"]) for row in read_predictions(tmp_path / name, result)]

    onednn_confidences = compute_confidences("onednn")
    # This shape occurs only in a backward pass.
    assert any(column_count == 3 * 128 for _, column_count in onednn_shapes)
    set_onednn(False)
    assert onednn_confidences == pytest.approx(compute_confidences("default"), abs=1e-3)


def test_numerics_differ_between_onednn_and_default(set_onednn):
    numerics = []
    for enabled in (False, True):
        set_onednn(enabled)
        numerics.append(select_device_config("cpu").describe_numerics())
    assert numerics[0] != numerics[1]
